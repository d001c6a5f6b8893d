// A boosted node's best split, from its histogram. See `backends/numpy/boosting/scan.py`.
#pragma once
#include "boost_features.cuh"

// Judges the candidates of one feature in one node.
struct Judge {
  const Rules& rules;
  const Node& node;
  double l2;  // in the tree's units, like the next two
  double min_hessian;
  double penalty;
  int direction;

  DEVICE double gain_of(Sums left) const {
    const Sums right = node.sums - left;
    if (lesser(left.rows, right.rows) < rules.min_leaf_rows) return 0.0;
    if (double(lesser(left.hessian, right.hessian)) < min_hessian) return 0.0;
    const double gain = free_gain(left.as_reals(), right.as_reals(), l2, penalty);
    if (rules.monotonic == nullptr) return gain;
    const double unsplit_gain = step_gain(node.sums.as_reals(), l2, node.value);
    return bounded_gain(gain, left.as_reals(), right.as_reals(), l2, node.low, node.high, direction,
                        unsplit_gain);
  }
};

// The best candidate that a lane has seen.
struct Candidate {
  double gain;
  Sums left;
  int position;  // in cutting order: its last bin on the left, or that category's rank
  bool missing_left;
  u64 left_levels;

  // Try a cut with the missing values on either side. Earlier positions win ties.
  DEVICE void consider(const Judge& judge, Sums before, Sums missing, int at, u64 levels) {
    for (int side = 0; side <= (missing.rows > 0); ++side) {
      const Sums sums = side ? before + missing : before;
      const double found = judge.gain_of(sums);
      if (!(found > gain || (found == gain && at < position))) continue;
      const bool is_left = missing.rows > 0 ? side : 2 * sums.rows > judge.node.sums.rows;
      *this = {found, sums, at, is_left, levels};
    }
  }
};

// A lane to a bin, a warp's width at a time.
DEVICE Candidate best_threshold(const Judge& judge, const Sums* sums, int n_bins) {
  const Sums missing = sums[MISSING_BIN];
  Candidate best = {};
  Sums carried = {};
  for (int first = MISSING_BIN + 1; first < n_bins; first += WARP_SIZE) {
    const int bin = first + lane_index();
    const Sums own = bin < n_bins ? sums[bin] : Sums{};
    if (!any_lane(own.rows > 0)) continue;
    const Sums before = carried + for_each_sum(own, [](auto sum) { return running_sum(sum); });
    if (own.rows > 0) best.consider(judge, before, missing, bin, 0);
    carried = for_each_sum(before, [](auto sum) { return shuffle(sum, WARP_SIZE - 1); });
  }
  return best;
}

// A lane to each of two categories. It adds up those that sort before its own, so none is moved.
// `left_levels` comes back as the split's mask, which sends rare categories with missing values.
DEVICE Candidate best_subset(const Judge& judge, const Sums* sums, int n_bins) {
  constexpr int TURNS = MAX_SUBSET_LEVELS / WARP_SIZE;
  const Sums* levels = sums + MISSING_BIN + 1;
  const int n_levels = n_bins - 1;
  const int least_rows = lesser(RARE_CATEGORY_ROWS, judge.rules.min_leaf_rows);
  const double typical_hessian = double(judge.node.sums.hessian) / double(judge.node.sums.rows);

  double orders[TURNS];
  u64 kept = 0;
  Sums rare = {};
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    const int level = turn * WARP_SIZE + lane_index();
    const Sums own = level < n_levels ? levels[level] : Sums{};
    orders[turn] = category_order(own.as_reals(), typical_hessian);
    kept |= u64(lanes_where(own.rows >= least_rows)) << turn * WARP_SIZE;
    if (own.rows < least_rows) rare = rare + own;
  }
  const Sums missing = sums[MISSING_BIN] + warp_total(rare);

  Candidate best = {};
#pragma unroll 1
  for (int first = 0; first < n_levels; first += WARP_SIZE) {
    const int level = first + lane_index();
    const double order = first == 0 ? orders[0] : orders[1];
    Sums before = {};
    u64 left_levels = 0;
    int rank = 0;
    for (int other = 0; other < n_levels; ++other) {
      if (!(kept >> other & 1)) continue;
      const double other_order = shuffle(other < WARP_SIZE ? orders[0] : orders[1], other);
      if (!(other_order < order || (other_order == order && other <= level))) continue;
      before = before + levels[other];
      left_levels |= 1ull << other;
      rank += 1;
    }
    if (kept >> level & 1) best.consider(judge, before, missing, rank, left_levels);
  }
  if (best.missing_left) best.left_levels |= ~kept;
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

// Search one feature, and replace the warp's `choice` if it has a better split.
DEVICE void scan_feature(const Judge& judge, const Bins& bins, int feature, const Sums* sums,
                         Choice* choice) {
  const bool is_categorical = bins.categorical[feature];
  const Candidate own = is_categorical ? best_subset(judge, sums, bins.counts[feature])
                                       : best_threshold(judge, sums, bins.counts[feature]);
  const double gain = greatest_of(whole_warp(), own.gain);
  if (!beats(judge.node, gain, feature, choice->gain, choice->feature)) return;
  const int position = least_of(whole_warp(), own.gain == gain ? own.position : bins.width);
  const Threshold cut = is_categorical ? Threshold{} : threshold_after(bins, feature, sums, position);
  __syncwarp();
  if (own.gain == gain && own.position == position) {
    *choice = {gain, own.left, cut.value, own.left_levels, feature, cut.bin, own.missing_left};
  }
  __syncwarp();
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

// Fill `Sapling::choices`. A warp to one new node and one run of features.
KERNEL void __launch_bounds__(MAX_THREADS) scan_nodes(Rules rules, Wave wave, Sapling sapling) {
  const Progress& progress = *wave.progress;
  if (progress.phase != GROWING) return;
  const double hessian_unit = progress.units().hessian;
  const double l2 = rules.l2 / hessian_unit;
  const double min_hessian = rules.min_leaf_hessian / hessian_unit;
  const int run_size = groups_of(wave.n_searched, sapling.n_runs);
  const int n_jobs = (progress.n_nodes - progress.first_new) * sapling.n_runs;

  // Neighbouring jobs go to different blocks, so that a few jobs still use many multiprocessors.
  for (int job = warp_index() * gridDim.x + blockIdx.x; job < n_jobs; job += grid_warps()) {
    const int number = progress.first_new + job / sapling.n_runs;
    const Search search = sapling.searches[number];
    if (search.histogram == NO_HISTOGRAM) continue;
    const Node& node = sapling.nodes(progress)[number];
    const double penalty = split_penalty(double(node.sums.gradient), double(node.sums.hessian), l2);
    Choice* choice = sapling.choices + job;
    if (lane_index() == 0) *choice = {};
    __syncwarp();

    const int first = job % sapling.n_runs * run_size;
    for (int index = first; index < lesser(first + run_size, wave.n_searched); ++index) {
      const int feature = wave.searched[index];
      const i64 first_bin = wave.bins.starts[feature];
      Sums* sums = wave.histogram(search.histogram) + first_bin;
      if (search.subtracted != NO_HISTOGRAM) {
        const Sums* sibling = wave.histogram(search.subtracted) + first_bin;
        subtract_sibling(sums, sibling, wave.bins.counts[feature]);
      }
      if (priority_of(node, feature) > search.last_priority) continue;
      if (!is_allowed(rules, sapling, number, feature)) continue;
      const int direction = rules.monotonic == nullptr ? 0 : rules.monotonic[feature];
      const Judge judge = {rules, node, l2, min_hessian, penalty, direction};
      scan_feature(judge, wave.bins, feature, sums, choice);
    }
  }
}
