// The nodes that prediction walks, as `gputrees/model/layout.py` lays them out.
#pragma once
#include "common/forest.cuh"

// A whole forest's nodes. Tree t's start at 2 × split_offsets[t] + t.
struct Nodes {
  Trees trees;
  const u32* sets;  // null if there are none
  void* words;      // (nodes, 2) of u32 or u64
  int word_bytes;
  int feature_bits;
};

// Aligned so that a node is one load.
template <class Word>
struct alignas(2 * sizeof(Word)) Node {
  static constexpr Word QUIET_NAN = sizeof(Word) == 4 ? 0x7fc00000ull : 0x7ff8000000000000ull;

  Word threshold;  // a float's bits
  Word link;       // place << (FLAG_BITS + feature_bits) | flags << feature_bits | feature
};

template <class Word>
DEVICE Node<Word>* root_of(const Nodes& nodes, int tree) {
  return static_cast<Node<Word>*>(nodes.words) + 2 * nodes.trees.split_offsets[tree] + tree;
}

// Write the node at `place`, which heads `size` splits from `split` on, and leaves from `leaf` on.
template <class Word>
DEVICE void write_node(const Nodes& nodes, int tree, i64 place, int split, int size, int leaf) {
  Node<Word> node = {Node<Word>::QUIET_NAN | leaf, 0};
  i64 linked = place;
  int test = MISSING_LEFT;
  if (size > 0) {
    const Split stored = load_whole(nodes.trees.splits + nodes.trees.split_offsets[tree] + split);
    const double threshold = stored.is_subset() ? infinity() : stored.threshold();
    node.threshold =
        sizeof(Word) == 4 ? round_down(threshold).bits : __double_as_longlong(threshold);
    linked = 1 + 2 * i64(split);
    test = stored.is_subset() ? stored.test | CATEGORICAL : stored.test;
  }
  const Word flags = test & (CATEGORICAL | MISSING_LEFT);
  node.link = (Word(linked) << FLAG_BITS | flags) << nodes.feature_bits | test >> FLAG_BITS;
  root_of<Word>(nodes, tree)[place] = node;
}

// A tree has a leaf for each split and one more, so a thread takes a leaf's index: it writes the
// two children of the split of that number or, being its tree's last, the root.
KERNEL void lay_out(Nodes nodes, int n_trees, i64 n_leaves) {
  const Trees& trees = nodes.trees;
  for (i64 index = grid_thread(); index < n_leaves; index += grid_threads()) {
    const int tree = trees.tree_of_leaf(index, n_trees);
    const int split = int(index - trees.first_leaf(tree));
    const auto write = [&](i64 place, int first_split, int size, int first_leaf) {
      if (nodes.word_bytes == 4) {
        write_node<u32>(nodes, tree, place, first_split, size, first_leaf);
      } else {
        write_node<u64>(nodes, tree, place, first_split, size, first_leaf);
      }
    };
    if (split == trees.n_splits(tree)) {
      write(0, 0, split, 0);
      continue;
    }
    const LeafSpan span = trees.leaves_under(tree, split);
    const int left_size = span.middle - span.first - 1;
    write(1 + 2 * i64(split), split + 1, left_size, span.first);
    write(2 + 2 * i64(split), split + 1 + left_size, span.end - span.middle - 1, span.middle);
  }
}

// The leaves under each split, a thread to a split.
//   spans  (3, splits): the first, the middle and the end, among all the forest's leaves
KERNEL void span_leaves(Trees trees, int n_trees, i64* spans) {
  const i64* offsets = trees.split_offsets;
  const i64 n_splits = offsets[n_trees];
  for (i64 split = grid_thread(); split < n_splits; split += grid_threads()) {
    const int tree = first_where(0, n_trees, [&](int other) { return offsets[other + 1] > split; });
    const LeafSpan span = trees.leaves_under(tree, int(split - offsets[tree]));
    spans[split] = trees.first_leaf(tree) + span.first;
    spans[n_splits + split] = trees.first_leaf(tree) + span.middle;
    spans[2 * n_splits + split] = trees.first_leaf(tree) + span.end;
  }
}
