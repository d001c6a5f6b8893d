// Turning a batch's row weights into entries and roots.
//
// A warp takes a *strip* of consecutive rows of one tree at a time.
#pragma once
#include "forest/level.cuh"
#include "common/warp.cuh"

constexpr int STRIP_ROUNDS = 16;
constexpr int STRIP_ROWS = STRIP_ROUNDS * WARP_SIZE;

struct RowWeights {
  const void* weights;  // int32 or int64 (trees, rows)
  i64 tree_stride;      // zero where all trees share one row of weights
  int are_64_bit;
  int n_trees;
  int n_rows;

  DEVICE int strips_per_tree() const { return groups_of(n_rows, STRIP_ROWS); }
  DEVICE i64 n_strips() const { return i64(n_trees) * strips_per_tree(); }
  DEVICE int tree_of(i64 strip) const { return int(strip / strips_per_tree()); }

  DEVICE int first_row_of(i64 strip) const {
    return int(strip % strips_per_tree()) * STRIP_ROWS + lane_index();
  }

  DEVICE Sum at(int tree, int row) const {
    if (row >= n_rows) return 0;
    const i64 index = tree * tree_stride + row;
    if (are_64_bit) return Sum(static_cast<const i64*>(weights)[index]);
    return static_cast<const int*>(weights)[index];
  }
};

// Count each strip's entries, and add up each tree's weight.
//   strip_sizes   (strips,)
//   root_weights  (trees,), zero on entry
KERNEL void count_entries(RowWeights rows, int* strip_sizes, i64* root_weights) {
  for (i64 strip = grid_warp(); strip < rows.n_strips(); strip += grid_warps()) {
    const int tree = rows.tree_of(strip);
    const int first_row = rows.first_row_of(strip);
    int size = 0;
    i64 weight = 0;
#pragma unroll
    for (int round = 0; round < STRIP_ROUNDS; ++round) {
      const Sum own = rows.at(tree, first_row + round * WARP_SIZE);
      size += own > 0;
      weight += own;
    }
    size = sum_of(whole_warp(), size);
    weight = sum_of(whole_warp(), weight);
    if (lane_index() == 0) {
      strip_sizes[strip] = size;
      add_global(root_weights + tree, weight);
    }
  }
}

// Write an entry for each row of positive weight, in row order.
//   strip_ends  (strips,): the running sum of the strips' sizes
KERNEL void gather_entries(RowWeights rows, Targets targets, const i64* strip_ends, Growth growth) {
  for (i64 strip = grid_warp(); strip < rows.n_strips(); strip += grid_warps()) {
    const int tree = rows.tree_of(strip);
    const int first_row = rows.first_row_of(strip);
    Entry* next = growth.even_entries + (strip > 0 ? strip_ends[strip - 1] : 0);
#pragma unroll 4
    for (int round = 0; round < STRIP_ROUNDS; ++round) {
      const int row = first_row + round * WARP_SIZE;
      const Sum weight = rows.at(tree, row);
      const u32 kept = lanes_where(weight > 0);
      if (weight > 0) {
        const int label = targets.are_classes() ? targets.labels[targets.index(row, 0)] : 0;
        next[rank_among(kept)] = make_entry(row, label, weight);
      }
      next += __popc(kept);
    }
  }
}

// Queue each tree's root, a thread to a tree.
//   keys         (trees,)
//   tree_starts  (trees + 1,): the position of each tree's first entry
KERNEL void init_roots(TreeParams params, Growth growth, Queues queues, const u64* keys,
                       const i64* tree_starts, int n_trees) {
  for (i64 tree = grid_thread(); tree < n_trees; tree += grid_threads()) {
    const i64 begin = tree_starts[tree];
    const int rows = int(tree_starts[tree + 1] - begin);
    const Node root = {keys[tree], begin, rows, int(tree), 0, 0, -infinity(), infinity()};
    growth.splits[begin].left_size = 0;  // the one leaf of a tree that no split starts
    enqueue(params, growth, queues, root);
  }
}
