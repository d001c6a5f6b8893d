// A boosted node's best split, from its histogram. See `backends/numpy/boosting/scan.py`.
#pragma once
#include "boosting/features.cuh"
#include "boosting/levels.cuh"

constexpr int FIRST_BIN = MISSING_BIN + 1;

// Evaluates the candidates of one feature in one node.
struct SplitEvaluator {
  const BoosterParams& params;
  const Node& node;
  double l1;  // in the tree's units, like the next three
  double l2;
  double min_hessian;
  double penalty;
  int direction;  // of the feature's monotonic constraint

  DEVICE double gain_of(Sums left) const {
    const Sums right = node.sums - left;
    if (lesser(left.rows, right.rows) < params.min_leaf_rows) return 0.0;
    if (double(lesser(left.hessian, right.hessian)) < min_hessian) return 0.0;
    if (l1 > 0.0) {
      const double unsplit_gain = l1_step_gain(node.sums.as_reals(), l1, l2, node.value);
      return l1_gain(left.as_reals(), right.as_reals(), l1, l2, node.low, node.high, direction,
                     unsplit_gain);
    }
    const double gain = free_gain(left.as_reals(), right.as_reals(), l2, penalty);
    if (params.monotonic == nullptr) return gain;
    const double unsplit_gain = step_gain(node.sums.as_reals(), l2, node.value);
    return bounded_gain(gain, left.as_reals(), right.as_reals(), l2, node.low, node.high, direction,
                        unsplit_gain);
  }
};

DEVICE SplitEvaluator evaluator_of(const BoosterParams& params, const Node& node,
                                   Derivatives scale) {
  const double l1 = params.l1 / scale.gradient;
  const double l2 = params.l2 / scale.hessian;
  const double penalty = split_penalty(double(node.sums.gradient), double(node.sums.hessian), l2);
  return {params, node, l1, l2, params.min_leaf_hessian / scale.hessian, penalty, 0};
}

// The best candidate that a lane has seen.
struct Candidate {
  double gain;
  Sums left;
  int position;  // in cutting order
  int bin;       // at that position, which is the last on the left
  bool missing_left;

  // Try a cut with the missing values on either side. Earlier positions win ties.
  DEVICE void consider(const SplitEvaluator& evaluator, Sums before, Sums missing, int at,
                       int last_bin) {
    for (int side = 0; side <= (missing.rows > 0); ++side) {
      const Sums sums = side ? before + missing : before;
      const double found = evaluator.gain_of(sums);
      if (!(found > gain || (found == gain && at < position))) continue;
      const bool is_left = missing.rows > 0 ? side : 2 * sums.rows > evaluator.node.sums.rows;
      *this = {found, sums, at, last_bin, is_left};
    }
  }
};

// Cut the bins `bin_at(0)` to `bin_at(count - 1)`. A lane to a bin, a warp's width at a time.
template <class BinAt>
DEVICE Candidate best_cut(const SplitEvaluator& evaluator, const Sums* sums, Sums missing,
                          int count, BinAt bin_at) {
  Candidate best = {};
  Sums carried = {};
  for (int first = 0; first < count; first += WARP_SIZE) {
    const int position = first + lane_index();
    const int bin = position < count ? bin_at(position) : MISSING_BIN;
    const Sums own = position < count ? sums[bin] : Sums{};
    if (!any_lane(own.rows > 0)) continue;
    const Sums before = carried + for_each_sum(own, [](auto sum) { return running_sum(sum); });
    if (own.rows > 0) best.consider(evaluator, before, missing, position, bin);
    carried = for_each_sum(before, [](auto sum) { return shuffle(sum, WARP_SIZE - 1); });
  }
  return best;
}

// A lane to each of two categories. It adds up those that sort before its own, so none is moved.
DEVICE Candidate best_subset(const SplitEvaluator& evaluator, const Sums* sums, int n_bins,
                             int& n_common) {
  constexpr int TURNS = MAX_SUBSET_LEVELS / WARP_SIZE;
  const Sums* levels = sums + FIRST_BIN;
  const int n_levels = n_bins - FIRST_BIN;
  const LevelOrder order = level_order(evaluator.params, evaluator.node.sums);

  double orders[TURNS];
  u64 kept = 0;
  Sums rare = {};
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    const int level = turn * WARP_SIZE + lane_index();
    const Sums own = level < n_levels ? levels[level] : Sums{};
    orders[turn] = order.level(own, level).order;
    const u32 common = lanes_where(order.is_common(own));
    kept |= u64(common) << turn * WARP_SIZE;
    n_common += __popc(common);
    if (!order.is_common(own)) rare = rare + own;
  }
  const Sums missing = sums[MISSING_BIN] + warp_total(rare);

  Candidate best = {};
#pragma unroll 1
  for (int first = 0; first < n_levels; first += WARP_SIZE) {
    const int level = first + lane_index();
    const Level own = {first == 0 ? orders[0] : orders[1], level};
    Sums before = {};
    int rank = 0;
    for (int other = 0; other < n_levels; ++other) {
      if (!(kept >> other & 1)) continue;
      const double other_order = shuffle(other < WARP_SIZE ? orders[0] : orders[1], other);
      if (!(Level{other_order, other} <= own)) continue;
      before = before + levels[other];
      rank += 1;
    }
    if (kept >> level & 1) best.consider(evaluator, before, missing, rank, FIRST_BIN + level);
  }
  return best;
}

// The threshold after an occupied bin: midway to the next one. The whole warp must call this.
DEVICE Threshold threshold_after(const Bins& bins, int feature, const Sums* sums, int left_bin) {
  const int n_bins = bins.counts[feature];
  for (int first = left_bin + 1; first < n_bins; first += WARP_SIZE) {
    const int bin = first + lane_index();
    const u32 occupied = lanes_where(bin < n_bins && sums[bin].rows > 0);
    if (occupied == 0) continue;
    const int right_bin = first + first_lane(occupied);
    const double* lower = bins.lower_of(feature);
    const double* upper = bins.upper_of(feature);
    return snap(lower, upper, midpoint(upper[left_bin], lower[right_bin]), left_bin, right_bin);
  }
  return {n_bins - 1, infinity()};
}

// Replace the warp's `choice` if its lanes' candidates in a feature have a better split.
//   n_common  the categories that took part, or zero for a numeric feature
DEVICE void offer(const Node& node, const Bins& bins, int feature, const Sums* sums, Candidate own,
                  int n_common, Choice* choice) {
  const double gain = greatest_of(whole_warp(), own.gain);
  const double charged = n_common > 0 ? charged_gain(gain, n_common, node.charge) : gain;
  if (!beats(node, charged, feature, choice->gain, choice->feature)) return;
  const int position = least_of(whole_warp(), own.gain == gain ? own.position : bins.width);
  const Threshold cut = n_common > 0 ? Threshold{own.bin, 0.0}
                                     : threshold_after(bins, feature, sums, FIRST_BIN + position);
  __syncwarp();
  if (own.gain == gain && own.position == position) {
    *choice = {charged, own.left, cut.value, feature, cut.bin, own.missing_left};
  }
  __syncwarp();
}

DEVICE void scan_feature(const SplitEvaluator& evaluator, const Bins& bins, int feature,
                         const Sums* sums, Choice* choice) {
  const int n_bins = bins.counts[feature];
  const auto ascending = [](int position) { return FIRST_BIN + position; };
  int n_common = 0;
  const Candidate own = bins.categorical[feature] ? best_subset(evaluator, sums, n_bins, n_common)
                                                  : best_cut(evaluator, sums, sums[MISSING_BIN],
                                                             n_bins - FIRST_BIN, ascending);
  offer(evaluator.node, bins, feature, sums, own, n_common, choice);
}

// Turn a parent's bins into its larger child's. The whole warp must call this.
DEVICE void subtract_sibling(Sums* sums, const Sums* sibling, int n_bins) {
  constexpr int BINS_IN_FLIGHT = 4;  // that a lane loads before it stores any
  for (int first = lane_index(); first < n_bins; first += BINS_IN_FLIGHT * WARP_SIZE) {
    Sums rests[BINS_IN_FLIGHT];
#pragma unroll
    for (int turn = 0; turn < BINS_IN_FLIGHT; ++turn) {
      const int bin = first + turn * WARP_SIZE;
      rests[turn] = bin < n_bins ? sums[bin] - sibling[bin] : Sums{};
    }
#pragma unroll
    for (int turn = 0; turn < BINS_IN_FLIGHT; ++turn) {
      const int bin = first + turn * WARP_SIZE;
      if (bin < n_bins) sums[bin] = rests[turn];
    }
  }
  __syncwarp();
}

// Fill `TreeGrower::choices`, but for long features. A warp to a new node and a run of features.
KERNEL void __launch_bounds__(MAX_THREADS)
    scan_nodes(BoosterParams params, NodeBatch batch, TreeGrower grower) {
  const Progress& progress = *batch.progress;
  if (progress.phase != GROWING) return;
  const Derivatives scale = progress.scale();
  const int run_size = groups_of(batch.n_searched, grower.n_runs);
  const int n_jobs = (progress.n_nodes - progress.first_new) * grower.n_runs;

  // Neighbouring jobs go to different blocks, so that a few jobs still use many multiprocessors.
  for (int job = warp_index() * gridDim.x + blockIdx.x; job < n_jobs; job += grid_warps()) {
    const int number = progress.first_new + job / grower.n_runs;
    const Search search = grower.searches[number];
    if (search.histogram == NO_HISTOGRAM) continue;
    const Node& node = grower.nodes(progress)[number];
    SplitEvaluator evaluator = evaluator_of(params, node, scale);
    Choice* choice = grower.choices_of(progress, number) + job % grower.n_runs;
    if (lane_index() == 0) *choice = {};
    __syncwarp();

    const int first = job % grower.n_runs * run_size;
    for (int index = first; index < lesser(first + run_size, batch.n_searched); ++index) {
      const int feature = batch.searched[index];
      if (is_long(batch.bins, feature)) continue;
      const i64 first_bin = batch.bins.starts[feature];
      Sums* sums = batch.histogram(search.histogram) + first_bin;
      if (search.subtracted != NO_HISTOGRAM) {
        const Sums* sibling = batch.histogram(search.subtracted) + first_bin;
        subtract_sibling(sums, sibling, batch.bins.counts[feature]);
      }
      if (priority_of(node, feature) > search.last_priority) continue;
      if (!is_allowed(params, batch, grower, number, feature)) continue;
      evaluator.direction = params.monotonic == nullptr ? 0 : params.monotonic[feature];
      scan_feature(evaluator, batch.bins, feature, sums, choice);
    }
  }
}
