// TreeSHAP, depth first. `gputrees/model/branches.py` explains the method and the names.
//
// The order of the nodes is the same for every row, so a warp's threads walk in step, read the
// same node, and touch neighbouring items. No thread shares an item that it writes.
#include "common/forest.cuh"

constexpr int NO_NODE = -1;

// A node, and the branch that leads to it.
struct Link {
  int parent;
  int depth;
  int split;    // the parent's
  int earlier;  // the nearest node above whose parent tests the same feature, or else the root
  int leaf;
};

struct Branches {
  const i64* offsets;         // (trees + 1,): each tree's root, and then the number of nodes
  const Link* links;          // (nodes,), in pre-order
  const double* shares;       // (nodes,)
  const Split* splits;        // (splits,)
  const u32* sets;            // null if there are none
  const double* leaf_values;  // (leaves, width)
  const double* points;       // (n_points,)
  int n_trees;
  int width;
  int n_points;

  DEVICE bool is_left(int node) const { return links[node].parent == node - 1; }
};

// Every walk's working memory. Level d describes the current path's node at depth d.
struct Walks {
  double* reach;       // (levels, count)
  double* belief;      // (levels, count)
  double* below;       // (levels, count)
  double* covariance;  // (features, count), zero at launch
  i64 count;
};

// One row, at one quadrature point, for one column of the leaf values.
struct Walk {
  const Branches& trees;
  const Walks& walks;
  i64 index;
  const u8* row;   // (features,) values
  int item_bytes;  // of float32 or of float64
  int column;

  DEVICE double value(int feature) const {
    if (item_bytes == sizeof(double)) return reinterpret_cast<const double*>(row)[feature];
    return widen(reinterpret_cast<const Float32*>(row)[feature]);
  }

  DEVICE double& reach(int level) const { return walks.reach[level * walks.count + index]; }
  DEVICE double& belief(int level) const { return walks.belief[level * walks.count + index]; }
  DEVICE double& below(int level) const { return walks.below[level * walks.count + index]; }
  DEVICE double prior(const Link& link) const { return belief(trees.links[link.earlier].depth); }

  // Set the reach and the belief at a node's level.
  DEVICE void enter(int node) const {
    const Link link = trees.links[node];
    const Split split = trees.splits[link.split];
    const bool goes_left = split.sends_left(value(split.feature()), trees.sets);
    const bool follows = goes_left == trees.is_left(node);
    const double known = prior(link);
    const double if_known = follows ? known : 0.0;
    const double if_unknown = (1.0 - known) * trees.shares[node];
    reach(link.depth) = reach(link.depth - 1) * (if_known + if_unknown);
    belief(link.depth) = if_known / (known + if_unknown);  // `passing`, or 0 over a positive
  }

  // Credit a finished subtree, whose sum is `total`, to its branch's feature.
  DEVICE void leave(const Link& link, double total) const {
    const int feature = trees.splits[link.split].feature();
    walks.covariance[feature * walks.count + index] += total * (belief(link.depth) - prior(link));
  }

  // A leaf finishes its own subtree, and that of each ancestor whose last leaf it is.
  DEVICE void climb_from_leaf(int node) const {
    Link link = trees.links[node];
    double total = reach(link.depth) * trees.leaf_values[i64(link.leaf) * trees.width + column];
    while (link.parent != NO_NODE) {
      leave(link, total);
      if (trees.is_left(node)) {
        below(link.depth) = total;  // until its sibling is finished
        return;
      }
      total += below(link.depth);
      node = link.parent;
      link = trees.links[node];
    }
  }
};

// A thread to a walk. Walks are numbered (groups, rows, width, points), and group g takes the
// trees g, g + n_groups and so on, which keeps the device busy when there are few rows.
//   rows  (n_rows, n_features), float32 or float64
KERNEL void add_covariances(Branches trees, const void* rows, int item_bytes, int n_rows,
                            int n_features, int n_groups, Walks walks) {
  for (i64 index = grid_thread(); index < walks.count; index += grid_threads()) {
    const int point = int(index % trees.n_points);
    const int column = int(index / trees.n_points % trees.width);
    const i64 group_and_row = index / trees.n_points / trees.width;
    const i64 first_cell = group_and_row % n_rows * n_features;
    const u8* row = static_cast<const u8*>(rows) + first_cell * item_bytes;
    const Walk walk{trees, walks, index, row, item_bytes, column};
    walk.reach(0) = 1.0;
    walk.belief(0) = trees.points[point];

    for (int tree = int(group_and_row / n_rows); tree < trees.n_trees; tree += n_groups) {
      const int end = int(trees.offsets[tree + 1]);
      for (int node = int(trees.offsets[tree]) + 1; node < end; ++node) {
        walk.enter(node);
        if (trees.links[node].leaf != NO_NODE) walk.climb_from_leaf(node);
      }
    }
  }
}
