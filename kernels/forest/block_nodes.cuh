// Small, medium and large nodes: one block searches and partitions each.
// The three kinds differ only in the block's size and in its share of shared memory.
#pragma once
#include "forest/partition.cuh"
#include "forest/search.cuh"

// So many blocks of the largest size fit a multiprocessor, which limits each thread's registers.
#define SEARCH_BOUNDS __launch_bounds__(MAX_THREADS, SEARCH_BLOCKS)

// Split `nodes`, and put their children in the `next` level's queues.
KERNEL void SEARCH_BOUNDS split_nodes(Problem problem, Growth growth, Scratch scratch,
                                      const Node* nodes, int n_nodes, Queues next) {
  __shared__ Node node;  // read throughout, and so kept out of the registers
  __shared__ int moved[2];
  for (i64 index = blockIdx.x; index < n_nodes; index += gridDim.x) {
    __syncthreads();
    if (threadIdx.x == 0) node = nodes[index];
    if (threadIdx.x < 2) moved[threadIdx.x] = 0;
    __syncthreads();

    const Choice choice = search_node(problem, node, growth.entries_of(node), scratch, nullptr);
    if (!choice.is_worthwhile(problem, node)) {
      if (threadIdx.x == 0) growth.mark_leaf(node.begin, node.buffer());
      continue;
    }
    partition(problem, growth, node, choice, 0, node.rows, moved);
    __syncthreads();

    const int left_rows = moved[0];
    if (threadIdx.x < 2) {
      const Node child = child_of(problem.params, node, choice, left_rows, threadIdx.x == 1);
      enqueue(problem.params, growth, next, child);
    }
    if (threadIdx.x == 0) record_split(problem, growth, node, choice, left_rows);
  }
}
