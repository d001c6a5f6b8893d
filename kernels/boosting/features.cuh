// Which features a boosted node searches.
#pragma once
#include "boosting/grower.cuh"

// Whether the splits above a node test two columns, of which a feature's is neither.
DEVICE bool is_third_column(const int* columns, const Node* nodes, int node, int feature) {
  int other = -1;
  while (node != 0) {
    node = nodes[node].parent;
    const int column = columns[nodes[node].feature];
    if (column == columns[feature]) return false;
    if (other >= 0 && column != other) return true;
    other = column;
  }
  return false;
}

// Whether the tree has drawn a feature, and it may interact with all the splits above a node.
DEVICE bool is_allowed(const BoosterParams& params, const NodeBatch& batch,
                       const TreeGrower& grower, int node, int feature) {
  if (grower.drawn != nullptr) {
    const i64 first = i64(batch.progress->n_finished) * batch.bins.n_features;
    if (!grower.drawn[first + feature]) return false;
  }
  if (params.paired_columns != nullptr) {
    const Node* nodes = grower.nodes(*batch.progress);
    if (is_third_column(params.paired_columns, nodes, node, feature)) return false;
  }
  const u64* shared = grower.shared_sets + i64(node) * params.n_words;
  const u64* own = params.interactions + i64(feature) * params.n_words;
  for (int word = 0; word < params.n_words; ++word) {
    if (shared[word] & own[word]) return true;
  }
  return params.n_words == 0;
}

// The sum of the threads' values. The whole block must call this.
DEVICE int block_sum(int value) {
  __shared__ int by_warp[MAX_WARPS];
  value = sum_of(whole_warp(), value);
  if (lane_index() == 0) by_warp[warp_index()] = value;
  __syncthreads();
  int sum = 0;
  for (int warp = 0; warp < warps_in_block(); ++warp) sum += by_warp[warp];
  __syncthreads();
  return sum;
}

// Find each new node's `last_priority`, where it searches only a share of its features. A block to
// a node. Priorities are distinct and spread evenly, so bisection takes about log2(features) steps.
KERNEL void limit_features(BoosterParams params, NodeBatch batch, TreeGrower grower) {
  const Progress& progress = *batch.progress;
  if (progress.phase != GROWING) return;
  for (int number = progress.first_new + blockIdx.x; number < progress.n_nodes;
       number += gridDim.x) {
    if (grower.searches[number].histogram == NO_HISTOGRAM) continue;
    const Node& node = grower.nodes(progress)[number];
    const auto count_up_to = [&](u64 last) {
      int count = 0;
      for (int feature = threadIdx.x; feature < batch.bins.n_features; feature += blockDim.x) {
        if (priority_of(node, feature) > last) continue;
        count += is_allowed(params, batch, grower, number, feature);
      }
      return block_sum(count);
    };

    u64 low = 0;
    u64 high = ~0ull;
    u64 last = high;
    int count = count_up_to(last);
    const int wanted = int(ceil(params.feature_share * count));
    while (count != wanted) {
      if (count > wanted) high = last;
      if (count < wanted) low = last + 1;
      last = low + (high - low) / 2;
      count = count_up_to(last);
    }
    if (threadIdx.x == 0) grower.searches[number].last_priority = last;
  }
}
