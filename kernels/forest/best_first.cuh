// Cutting whole trees back to the splits that best-first growth would have made.
//
// Taking one split at a time would leave a GPU idle, so the trees grow level by level, and their
// splits are only *options*. A split counts once the position where its right child starts has a
// leaf mark. So these kernels, run in order, leave fewer marks, and assembly does the rest.
#pragma once
#include "forest/assemble.cuh"
#include "common/heap.cuh"

struct Option {
  double gain;
  int left_size;  // options in its left subtree
  int left_rows;
};

static_assert(sizeof(Option) == OPTION_BYTES, "the host allocates options");

// List the splits in pre-order, and note which buffer holds each leaf, a thread to a position.
KERNEL void list_options(Growth growth, LeafIndex index, Option* options, u8* leaf_buffers) {
  for (i64 position = grid_thread(); position < index.n_entries; position += grid_threads()) {
    const int mark = growth.leaf_marks[position];
    if (mark == 0) continue;
    leaf_buffers[index.leaves_before(position)] = mark - 1;
    const int left_rows = growth.splits[position].left_size;
    if (left_rows == 0) continue;  // a tree starts here
    const Placement placed = place_of(growth, index, position, left_rows);
    options[placed.place] = {growth.gains[position], placed.left_size, left_rows};
  }
}

// Move every leaf's entries to the even buffer, so that leaves can merge. A thread to a position.
KERNEL void unite_buffers(Growth growth, LeafIndex index, const u8* leaf_buffers) {
  for (i64 position = grid_thread(); position < index.n_entries; position += grid_threads()) {
    const i64 leaf = index.leaves_before(position) - (growth.leaf_marks[position] == 0);
    if (leaf_buffers[leaf]) growth.even_entries[position] = growth.odd_entries[position];
  }
}

// A leaf that could be split: its option, how many options lie under it, and its first entry.
// Options and entries are counted within the tree.
struct OpenLeaf {
  int option;
  int size;
  int begin;
};

static_assert(sizeof(OpenLeaf) == OPEN_LEAF_BYTES, "the host allocates heaps");

// The best leaf is first. Of two leaves, the left one is earlier in pre-order.
struct LeafOrder {
  const Option* options;

  DEVICE bool operator()(OpenLeaf a, OpenLeaf b) const {
    const double a_gain = options[a.option].gain;
    const double b_gain = options[b.option].gain;
    return a_gain > b_gain || (a_gain == b_gain && a.option < b.option);
  }
};

// Mark each tree's leaves, among marks that are all zero. One thread of a block takes a tree, so
// that the trees' heaps are spread over the multiprocessors' caches.
//   tree_starts, split_offsets  (trees + 1,)
//   heaps                       (trees, max_leaves)
KERNEL void mark_best_first(Growth growth, const i64* tree_starts, const i64* split_offsets,
                            int n_trees, const Option* options, int max_leaves, OpenLeaf* heaps) {
  if (threadIdx.x != 0) return;
  for (i64 tree = blockIdx.x; tree < n_trees; tree += gridDim.x) {
    const Option* own_options = options + split_offsets[tree];
    Heap<OpenLeaf, LeafOrder> frontier = {heaps + tree * max_leaves, 0, {own_options}};
    const auto offer = [&](OpenLeaf leaf) {
      if (leaf.size > 0) frontier.push(leaf);
    };
    offer({0, int(split_offsets[tree + 1] - split_offsets[tree]), 0});
    growth.mark_leaf(tree_starts[tree], 0);
    for (int n_leaves = 1; n_leaves < max_leaves && frontier.count > 0; ++n_leaves) {
      const OpenLeaf best = frontier.pop();
      const Option split = own_options[best.option];
      const int middle = best.begin + split.left_rows;
      growth.mark_leaf(tree_starts[tree] + middle, 0);
      offer({best.option + 1, split.left_size, best.begin});
      offer({best.option + 1 + split.left_size, best.size - 1 - split.left_size, middle});
    }
  }
}
