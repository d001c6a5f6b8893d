// A boosted node's best split of each *long* feature, whose categories a block has to sort.
#pragma once
#include "boosting/scan.cuh"

struct Sorting {
  const int* features;  // (n_features,): the long ones
  Level* levels;        // (blocks, most_levels)
  int n_features;
  int most_levels;
};

// A bitonic sort in which every comparison puts the lesser level first, so that it needs no
// padding. A thread to a pair. The whole block must call this, after a barrier.
DEVICE void sort_levels(Level* levels, int count) {
  for (int size = 2; size < 2 * count; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      const int flipped_bits = distance == size / 2 ? size - 1 : distance;
      for (int pair = threadIdx.x;; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (distance - 1));
        if (low >= count) break;
        const int high = low ^ flipped_bits;
        if (high >= count) continue;
        const Level first = load_whole(levels + low);
        const Level second = load_whole(levels + high);
        if (first <= second) continue;
        levels[low] = second;
        levels[high] = first;
      }
      __syncthreads();
    }
  }
}

// List a feature's common categories in their order, and return how many there are. A thread to a
// bin. The whole block must call this.
DEVICE int order_levels(const LevelOrder& order, const Sums* sums, int n_bins, Level* levels) {
  __shared__ int n_listed;
  if (threadIdx.x == 0) n_listed = 0;
  __syncthreads();
  for (int bin = FIRST_BIN + threadIdx.x; bin < n_bins; bin += blockDim.x) {
    const Sums own = sums[bin];
    if (order.is_common(own)) levels[atomicAdd(&n_listed, 1)] = order.level(own, bin);
  }
  __syncthreads();
  const int n_common = n_listed;
  sort_levels(levels, n_common);
  return n_common;
}

// Cut the sorted categories. One warp does it.
DEVICE Candidate best_set(const SplitEvaluator& evaluator, const Sums* sums, const Level* levels,
                          int n_common) {
  const auto bin_at = [&](int position) { return levels[position].bin; };
  Sums common = {};
  for (int position = lane_index(); position < n_common; position += WARP_SIZE) {
    common = common + sums[bin_at(position)];
  }
  return best_cut(evaluator, sums, evaluator.node.sums - warp_total(common), n_common, bin_at);
}

// Fill the rest of `TreeGrower::choices`. A block to one new node and one long feature.
KERNEL void __launch_bounds__(MAX_THREADS)
    scan_long_features(BoosterParams params, NodeBatch batch, TreeGrower grower, Sorting sorting) {
  const Progress& progress = *batch.progress;
  if (progress.phase != GROWING) return;
  Level* levels = sorting.levels + i64(blockIdx.x) * sorting.most_levels;
  const int n_jobs = (progress.n_nodes - progress.first_new) * sorting.n_features;

  for (int job = blockIdx.x; job < n_jobs; job += gridDim.x) {
    const int number = progress.first_new + job / sorting.n_features;
    const Search search = grower.searches[number];
    if (search.histogram == NO_HISTOGRAM) continue;
    const int index = job % sorting.n_features;
    Choice* choice = grower.choices_of(progress, number) + grower.n_runs + index;
    if (threadIdx.x == 0) *choice = {};

    const int feature = sorting.features[index];
    const int n_bins = batch.bins.counts[feature];
    Sums* sums = batch.histogram(search.histogram) + batch.bins.starts[feature];
    if (search.subtracted != NO_HISTOGRAM) {
      const Sums* sibling = batch.histogram(search.subtracted) + batch.bins.starts[feature];
      for (int bin = threadIdx.x; bin < n_bins; bin += blockDim.x) {
        sums[bin] = sums[bin] - sibling[bin];
      }
    }
    const Node& node = grower.nodes(progress)[number];
    if (priority_of(node, feature) > search.last_priority) continue;
    if (!is_allowed(params, batch, grower, number, feature)) continue;

    const int n_common = order_levels(level_order(params, node.sums), sums, n_bins, levels);
    if (warp_index() == 0) {
      const SplitEvaluator evaluator = evaluator_of(params, node, progress.scale());
      const Candidate own = best_set(evaluator, sums, levels, n_common);
      offer(node, batch.bins, feature, sums, own, n_common, choice);
    }
    __syncthreads();
  }
}
