// Huge nodes: many blocks share each, a chunk of entries apiece. The kernels run in this order.
//
// Their histograms are stored in global memory, (nodes, drawn features, planes, plane_size).
// Where every feature is searched, the larger of two siblings is not counted: its histograms are
// its parent's less its sibling's.
#pragma once
#include "forest/block_nodes.cuh"
#include "common/counters.cuh"

DEVICE i64 sums_per_node(const Problem& problem) {
  return i64(problem.params.max_features) * histogram_size(problem);
}

// A block counts one chunk for `n_slots` features, and adds that to `stored`, zero on entry.
template <class Counter>
DEVICE void count_chunks_with(const Problem& problem, const Growth& growth, const Queues& level,
                              int n_chunks, int n_slots, Sum* stored) {
  __shared__ int features[MAX_SLOTS];
  const int n_passes = groups_of(problem.params.max_features, n_slots);
  for (i64 job = blockIdx.x; job < i64(n_chunks) * n_passes; job += gridDim.x) {
    const Chunk chunk = level.chunks[job / n_passes];
    const HugeNode& huge = level.huge[chunk.huge_node];
    const int count = lesser(level.chunk_rows, huge.counted_rows - chunk.offset);
    if (count <= 0) continue;
    const Entry* entries = growth.entries(huge.node.buffer()) + huge.counted_begin + chunk.offset;
    const int first_slot = int(job % n_passes) * n_slots;
    const int n_taken = lesser(n_slots, problem.params.max_features - first_slot);
    Sum* node_sums = stored + chunk.huge_node * sums_per_node(problem);
    Sum* result = histogram_at(problem, node_sums, first_slot).sums;
    const Counter counter = {shared_bytes, n_taken, result};

    __syncthreads();
    for (int slot = warp_index(); slot < n_taken; slot += warps_in_block()) {
      const int feature = drawn_feature(problem, huge.node, first_slot + slot, whole_warp());
      if (lane_index() == 0) features[slot] = feature;
    }
    counter.clear(problem);
    __syncthreads();
    counter.count(problem, entries, count, features);
    __syncthreads();
    counter.flush(problem);
  }
}

KERNEL void __launch_bounds__(MAX_THREADS)
    count_chunks(Problem problem, Growth growth, Queues level, int n_chunks, int n_slots,
                 Sum* stored) {
  count_chunks_with<CompactCounter>(problem, growth, level, n_chunks, n_slots, stored);
}

KERNEL void __launch_bounds__(MAX_COUNTING_THREADS)
    count_chunks_banked(Problem problem, Growth growth, Queues level, int n_chunks, int n_slots,
                        Sum* stored) {
  count_chunks_with<BankedCounter>(problem, growth, level, n_chunks, n_slots, stored);
}

// The host picks the general variant where it spills.
KERNEL void __launch_bounds__(MAX_THREADS)
    count_chunks_spilled(Problem problem, Growth growth, Queues level, int n_chunks, int n_slots,
                         Sum* stored) {
  if constexpr (ANY_TASK) {
    count_chunks_with<SpilledCounter>(problem, growth, level, n_chunks, n_slots, stored);
  }
}

// Complete the histograms of the nodes that were not counted, a thread to a sum.
KERNEL void subtract_siblings(Problem problem, const HugeNode* nodes, int n_nodes,
                              const Sum* parents, Sum* stored) {
  const i64 size = sums_per_node(problem);
  for (i64 index = grid_thread(); index < n_nodes * size; index += grid_threads()) {
    const HugeNode& huge = nodes[index / size];
    if (huge.parent == NOT_HUGE) continue;
    const i64 place = index % size;
    stored[index] = parents[huge.parent * size + place] - stored[huge.sibling * size + place];
  }
}

// A block chooses one node's split. `stored` is left as it is, for the node's children.
KERNEL void SEARCH_BOUNDS choose_splits(Problem problem, Growth growth, Scratch scratch,
                                        const HugeNode* nodes, int n_nodes, const Sum* stored,
                                        Choice* choices) {
  for (i64 index = blockIdx.x; index < n_nodes; index += gridDim.x) {
    const Node& node = nodes[index].node;
    const Sum* histograms = stored + index * sums_per_node(problem);
    const Choice choice = search_node(problem, node, growth.entries_of(node), scratch, histograms);
    if (threadIdx.x == 0) choices[index] = choice;
  }
}

// A block moves one chunk's entries to the children.
KERNEL void partition_chunks(Problem problem, Growth growth, Queues level, int n_chunks,
                             const Choice* choices) {
  for (i64 index = blockIdx.x; index < n_chunks; index += gridDim.x) {
    const Chunk chunk = level.chunks[index];
    HugeNode& huge = level.huge[chunk.huge_node];
    const Node node = huge.node;
    const Choice choice = choices[chunk.huge_node];
    if (!choice.is_worthwhile(problem, node)) continue;
    const int count = lesser(level.chunk_rows, node.rows - chunk.offset);
    partition(problem, growth, node, choice, chunk.offset, count, huge.moved);
  }
}

// A thread records one node's split, and queues its children.
KERNEL void queue_children(Problem problem, Growth growth, const HugeNode* nodes, int n_nodes,
                           const Choice* choices, Queues next) {
  const TreeParams& params = problem.params;
  for (i64 index = grid_thread(); index < n_nodes; index += grid_threads()) {
    const Node node = nodes[index].node;
    const Choice choice = choices[index];
    if (!choice.is_worthwhile(problem, node)) {
      growth.mark_leaf(node.begin, node.buffer());
      continue;
    }
    const int left_rows = nodes[index].moved[0];
    record_split(problem, growth, node, choice, left_rows);

    const bool right_is_larger = node.rows - left_rows > left_rows;
    const Node larger = child_of(params, node, choice, left_rows, right_is_larger);
    const Node smaller = child_of(params, node, choice, left_rows, !right_is_larger);
    const int larger_place = enqueue(params, growth, next, larger);
    const int smaller_place = enqueue(params, growth, next, smaller);
    if (larger_place == NOT_HUGE || !problem.searches_every_feature()) continue;

    // A sibling with no histograms of its own is counted into the larger one's.
    const bool sibling_is_huge = smaller_place != NOT_HUGE;
    HugeNode& derived = next.huge[larger_place];
    derived.parent = int(index);
    derived.sibling = sibling_is_huge ? smaller_place : larger_place;
    derived.counted_begin = smaller.begin;
    derived.counted_rows = sibling_is_huge ? 0 : smaller.rows;
  }
}
