// The tree side's memory: the growing tree, and the finished ones that the host has yet to fetch.
#pragma once
#include "boosting/state.cuh"

constexpr int NO_HISTOGRAM = -1;

// A node's best split. The rest is void if the gain is zero.
struct Choice {
  double gain;
  Sums left;
  double threshold;
  int feature;
  int cut;  // the last bin on the left, in the order of the bins or of the categories
  int missing_left;
};

// See `NODE` in `gputrees/backends/session.py`.
struct Node {
  u64 key;
  Sums sums;
  double value;
  double low;
  double high;
  double gain;
  Sums left;
  double threshold;
  double charge;
  int feature;
  int cut;
  int missing_left;
  int number;
  int parent;
  int depth;
  int child;
  int is_split;
};

// What searching a node takes, beside its `Node`.
struct Search {
  u64 last_priority;  // of the features that it searches
  int histogram;      // none if it is not searched
  int subtracted;     // the sibling's histogram, if its own starts as its parent's
};

// What the host needs of a finished tree, beside its nodes.
struct Summary {
  Derivatives scale;
  int n_nodes;
};

static_assert(sizeof(Choice) == 56 && sizeof(Node) == 136, "records.py");
static_assert(sizeof(Search) == 16 && sizeof(Summary) == 24, "records.py");

// Arrays are (most_nodes,), unless they say otherwise.
struct TreeGrower {
  Node* trees;         // (trees at once, most_nodes)
  u32* tree_sets;      // (trees at once, most_nodes, set_words)
  Summary* summaries;  // (trees at once,)
  const u8* drawn;     // (trees at once, features): `drawn_features`, or null if all are
  Route* routes;
  Search* searches;
  u64* shared_sets;  // (most_nodes, words): the sets of features that hold all the splits above
  double* outputs;
  int* leaves;      // best first: a heap of the leaves that have a gain
  int* parents;     // (width,): the nodes that a batch splits
  Choice* choices;  // (2 * width, n_choices): a new node's best in each run, and each long feature
  int n_runs;
  int n_choices;
  int most_nodes;
  int width;       // see `GrowthSchedule`
  int subtracts;   // likewise
  int max_splits;  // zero for depth-wise growth

  DEVICE Node* nodes(const Progress& progress) const {
    return trees + i64(progress.n_finished) * most_nodes;
  }

  DEVICE Choice* choices_of(const Progress& progress, int number) const {
    return choices + (number - progress.first_new) * n_choices;
  }

  DEVICE u32* set_of(const Progress& progress, int number, int set_words) const {
    return tree_sets + (i64(progress.n_finished) * most_nodes + number) * set_words;
  }
};

DEVICE u64 priority_of(const Node& node, int feature) {
  return draw(node.key, FEATURE_PRIORITY + feature);
}

// Whether a split on a feature beats another: by its gain, and then by the lower priority.
DEVICE bool beats(const Node& node, double gain, int feature, double other_gain,
                  int other_feature) {
  if (gain != other_gain || gain == 0.0) return gain > other_gain;
  return priority_of(node, feature) < priority_of(node, other_feature);
}
