// Putting finished trees in canonical order.
//
// Leaves lie from left to right along the entries, so a leaf's number is the count of leaf marks
// before it. A split comes after one split for each leaf to the left of its node, and after each
// ancestor where its path turned left. That gives its place in pre-order with no walk.
#pragma once
#include "forest/level.cuh"
#include "common/warp.cuh"

// Counts the leaves that start before any position, with a word for each 32 positions.
struct LeafIndex {
  const u32* starts;   // bit i is set where a leaf starts at the word's i-th position
  const i64* through;  // how many leaves start in this word or an earlier one
  i64 n_entries;

  DEVICE i64 n_words() const { return groups_of(n_entries, WARP_SIZE); }

  DEVICE i64 leaves_before(i64 position) const {
    const i64 word = position / WARP_SIZE;
    return through[word] - __popc(starts[word] >> position % WARP_SIZE);
  }
};

// Pack the leaf marks into words, and count each word's, a warp to a word.
KERNEL void pack_leaf_marks(const u8* leaf_marks, i64 n_entries, u32* starts, int* counts) {
  for (i64 word = grid_warp(); word * WARP_SIZE < n_entries; word += grid_warps()) {
    const i64 position = word * WARP_SIZE + lane_index();
    const u32 marked = lanes_where(position < n_entries && leaf_marks[position] != 0);
    if (lane_index() == 0) {
      starts[word] = marked;
      counts[word] = __popc(marked);
    }
  }
}

// Where each tree's splits start, a thread to a tree. Both arrays are (trees + 1,).
KERNEL void offset_trees(LeafIndex index, const i64* tree_starts, int n_trees, i64* split_offsets) {
  for (i64 tree = grid_thread(); tree <= n_trees; tree += grid_threads()) {
    const i64 all_leaves = index.through[index.n_words() - 1];
    const i64 leaves = tree < n_trees ? index.leaves_before(tree_starts[tree]) : all_leaves;
    split_offsets[tree] = leaves - tree;
  }
}

// Where the split stored at `position` goes, and how many splits its left subtree has.
struct Placement {
  i64 place;
  int left_size;
};

DEVICE Placement place_of(const Growth& growth, const LeafIndex& index, i64 position,
                          int left_rows) {
  const i64 first_leaf = index.leaves_before(position - left_rows);
  return {first_leaf + growth.ancestry[position],
          int(index.leaves_before(position) - first_leaf - 1)};
}

// Move each split to its place, and note which buffer holds each leaf, a thread to a position.
KERNEL void place_splits(Growth growth, LeafIndex index, Split* splits, u8* leaf_buffers) {
  for (i64 position = grid_thread(); position < index.n_entries; position += grid_threads()) {
    const int mark = growth.leaf_marks[position];
    if (mark == 0) continue;
    leaf_buffers[index.leaves_before(position)] = mark - 1;

    Split split = growth.splits[position];
    if (split.left_size == 0) continue;  // a tree starts here
    const Placement placed = place_of(growth, index, position, split.left_size);
    split.left_size = placed.left_size;
    splits[placed.place] = split;
  }
}
