// The tree side, in kernels of one block. See `backends/numpy/boosting/grower.py`.
#pragma once
#include "boosting/levels.cuh"
#include "boosting/order.cuh"

constexpr int MAX_SELECTING_THREADS = 512;
constexpr u64 EVERY_BIT = ~0ull;

DEVICE bool may_split(const BoosterParams& params, i64 rows, int depth) {
  return rows >= 2ll * params.min_leaf_rows && depth < params.max_depth;
}

// The value of some sums, within a node's bounds.
DEVICE double value_of(const BoosterParams& params, Derivatives scale, Sums sums,
                       const Node& bounds) {
  const double gradient = shrunk(double(sums.gradient), params.l1 / scale.gradient);
  const double l2 = params.l2 / scale.hessian;
  return node_value(gradient, double(sums.hessian), l2, bounds.low, bounds.high);
}

// Make the root, and a batch that counts it. One thread does it.
KERNEL void start_tree(Rows rows, BoosterParams params, NodeBatch batch, TreeGrower grower) {
  if (grid_thread() != 0) return;
  Progress& progress = *batch.progress;
  if (progress.phase != WAITING) return;
  const Derivatives scale = progress.scale();
  const double high = params.largest_step * (scale.hessian / scale.gradient);
  Node root = {params.root_key(progress.tree), progress.root, 0.0, -high, high};
  if (root.sums.rows > 0) {
    root.value = value_of(params, scale, root.sums, root);
    const double factor = squared_scale(progress.extra_bits);
    root.charge = level_charge(double(progress.squares), double(root.sums.hessian), factor);
  }
  const bool is_searched = may_split(params, root.sums.rows, 0);

  grower.nodes(progress)[0] = root;
  grower.searches[0] = {EVERY_BIT, is_searched ? 0 : NO_HISTOGRAM, NO_HISTOGRAM};
  for (int word = 0; word < params.n_words; ++word) grower.shared_sets[word] = EVERY_BIT;
  batch.lists[0] = {{}, 0, int(rows.count), 0};

  progress.phase = GROWING;
  progress.n_batches = 0;
  progress.n_nodes = 1;
  progress.first_new = 0;
  progress.first_waiting = 0;
  progress.splits_left = grower.max_splits;
  progress.n_leaves = 0;
  progress.n_histograms = 1;
  progress.n_lists = is_searched;
  progress.lists_every_row = true;
}

// Give a node the best of its choices, if it beats `min_gain`. The whole warp must call this.
DEVICE void take_best_choice(Node& node, const Choice* choices, int n_choices, double min_gain) {
  const Choice* best = nullptr;
  for (int index = lane_index(); index < n_choices; index += WARP_SIZE) {
    const Choice* other = choices + index;
    if (!best || beats(node, other->gain, other->feature, best->gain, best->feature)) best = other;
  }
  const double gain = greatest_of(whole_warp(), best ? best->gain : 0.0);
  const bool is_tied = best && best->gain == gain && gain > min_gain;
  const u64 priority = is_tied ? priority_of(node, best->feature) : EVERY_BIT;
  if (least_of(whole_warp(), priority) != priority || !is_tied) return;
  node.gain = gain;
  node.left = best->left;
  node.threshold = best->threshold;
  node.feature = best->feature;
  node.cut = best->cut;
  node.missing_left = best->missing_left;
}

// Write the records of a parent's two children. Rows stay in them, and they are not searched.
DEVICE void make_children(const BoosterParams& params, const TreeGrower& grower, Node* nodes,
                          const Node& parent, Derivatives scale) {
  const Sums right_sums = parent.sums - parent.left;
  const double left_value = value_of(params, scale, parent.left, parent);
  const double right_value = value_of(params, scale, right_sums, parent);
  // A monotonic split puts a wall between its children, midway between their values.
  const int direction = params.monotonic == nullptr ? 0 : params.monotonic[parent.feature];
  const double wall = (left_value + right_value) * 0.5;

  for (int side = 0; side < 2; ++side) {
    const int sign = side ? 1 : -1;
    Node child = {draw(parent.key, CHILD + side), side ? right_sums : parent.left};
    child.value = side ? right_value : left_value;
    child.low = direction == sign ? wall : parent.low;
    child.high = direction == -sign ? wall : parent.high;
    child.charge = parent.charge;
    child.number = parent.child + side;
    child.parent = parent.number;
    child.depth = parent.depth + 1;
    nodes[child.number] = child;
    grower.routes[child.number] = {nullptr, 0, 0, 0, 0, NO_LIST, NO_LIST};
    grower.searches[child.number] = {EVERY_BIT, NO_HISTOGRAM, NO_HISTOGRAM};
    for (i64 word = 0, n_words = params.n_words; word < n_words; ++word) {
      const u64 above = grower.shared_sets[parent.number * n_words + word];
      const u64 own = params.interactions[parent.feature * n_words + word];
      grower.shared_sets[child.number * n_words + word] = above & own;
    }
  }
}

// What the next batch does for a parent's child on one side.
struct ChildWork {
  int rows;
  bool is_searched;
  bool is_counted;
  int list;
  int histogram;
};

// Give the counted children of a warp's parents, on one side, their lists and histograms.
DEVICE void open_lists(const NodeBatch& batch, const TreeGrower& grower, Progress& progress,
                       int& n_listed, ChildWork& child) {
  const u32 counted = lanes_where(child.is_counted);
  const int end = n_listed + running_sum(child.is_counted ? child.rows : 0);
  if (child.is_counted) {
    child.list = progress.n_lists + rank_among(counted);
    child.histogram = child.list + (grower.subtracts ? progress.n_histograms : 0);
    batch.lists[child.list] = {{}, end - child.rows, 0, child.histogram};
  }
  progress.n_lists += __popc(counted);
  n_listed = shuffle(end, WARP_SIZE - 1);
}

// A child that is searched but not counted takes over its parent's histogram.
DEVICE Search search_of(ChildWork child, ChildWork sibling, int parent_histogram) {
  if (!child.is_searched) return {EVERY_BIT, NO_HISTOGRAM, NO_HISTOGRAM};
  if (child.is_counted) return {EVERY_BIT, child.histogram, NO_HISTOGRAM};
  return {EVERY_BIT, parent_histogram, sibling.histogram};
}

// Give the selected nodes children and routes, and set up the next batch. A lane to a parent.
DEVICE void split_parents(const BoosterParams& params, const NodeBatch& batch,
                          const TreeGrower& grower, Progress& progress, int n_parents) {
  Node* nodes = grower.nodes(progress);
  const Derivatives scale = progress.scale();
  const bool goes_on = grower.max_splits == 0 || progress.splits_left > 1;
  int n_listed = 0;
  progress.n_lists = 0;
  for (int first = 0; first < n_parents; first += WARP_SIZE) {
    const int index = first + lane_index();
    const bool has_parent = index < n_parents;
    Node& parent = nodes[has_parent ? grower.parents[index] : 0];
    ChildWork left = {int(parent.left.rows), false, false, NO_LIST};
    ChildWork right = {int(parent.sums.rows - parent.left.rows), false, false, NO_LIST};
    left.is_searched = has_parent && goes_on && may_split(params, left.rows, parent.depth + 1);
    right.is_searched = has_parent && goes_on && may_split(params, right.rows, parent.depth + 1);
    left.is_counted = left.is_searched;
    right.is_counted = right.is_searched;
    if (grower.subtracts) {
      left.is_counted = right.is_searched && left.rows <= right.rows;
      right.is_counted = left.is_searched && left.rows > right.rows;
    }
    open_lists(batch, grower, progress, n_listed, left);
    open_lists(batch, grower, progress, n_listed, right);
    if (!has_parent) continue;

    parent.child = progress.n_nodes + 2 * index;
    make_children(params, grower, nodes, parent, scale);
    const int inherited = grower.searches[parent.number].histogram;
    grower.searches[parent.child] = search_of(left, right, inherited);
    grower.searches[parent.child + 1] = search_of(right, left, inherited);
    const u32* set = grower.set_of(progress, parent.number, batch.set_words);
    const bool has_set = batch.bins.categorical[parent.feature];
    grower.routes[parent.number] = {has_set ? set : nullptr, parent.feature, parent.cut,
                                    parent.missing_left, parent.child, left.list, right.list};
  }
  progress.first_new = progress.n_nodes;
  progress.n_nodes += 2 * n_parents;
  progress.n_histograms += progress.n_lists;
  progress.lists_every_row = false;
  progress.has_routes = n_parents > 0;
}

// The node itself; or the leaf above it, if it was made ahead and then not needed.
DEVICE int nearest_kept(const Node* nodes, int number) {
  while (number != 0 && !nodes[nodes[number].parent].is_split) number = nodes[number].parent;
  return number;
}

DEVICE void write_outputs(const BoosterParams& params, const TreeGrower& grower,
                          const Progress& progress) {
  const Node* nodes = grower.nodes(progress);
  const Derivatives scale = progress.scale();
  for (int number = threadIdx.x; number < progress.n_nodes; number += blockDim.x) {
    const double step = nodes[nearest_kept(nodes, number)].value * (scale.gradient / scale.hessian);
    grower.outputs[number] = step * params.learning_rate;
  }
}

// Finish a batch: a warp to each new node takes its best split, and one warp plans the next batch.
KERNEL void __launch_bounds__(MAX_SELECTING_THREADS)
    select_batch(BoosterParams params, NodeBatch batch, TreeGrower grower) {
  const Progress& shared = *batch.progress;
  if (shared.phase != GROWING) {
    if (threadIdx.x == 0) batch.progress->has_routes = false;
    return;
  }
  for (int index = warp_index(); index < shared.n_nodes - shared.first_new;
       index += warps_in_block()) {
    const int number = shared.first_new + index;
    if (grower.searches[number].histogram == NO_HISTOGRAM) continue;
    Node& node = grower.nodes(shared)[number];
    const double min_gain = gain_in_units(params.min_gain, shared.scale());
    take_best_choice(node, grower.choices_of(shared, number), grower.n_choices, min_gain);
    if (batch.set_words == 0) continue;
    __syncwarp();
    if (node.gain == 0.0 || !batch.bins.categorical[node.feature]) continue;
    const Sums* histogram = batch.histogram(grower.searches[number].histogram);
    u32* set = grower.set_of(shared, number, batch.set_words);
    write_set(params, node, histogram + batch.bins.starts[node.feature],
              batch.bins.counts[node.feature], set, batch.set_words);
  }
  __syncthreads();

  if (warp_index() == 0) {
    Progress progress = shared;
    const Selection selection = grower.max_splits == 0 ? select_depth_wise(grower, progress)
                                                       : select_best_first(grower, progress);
    __syncwarp();
    split_parents(params, batch, grower, progress, selection.n_parents);
    progress.n_batches += 1;
    progress.most_batches = greater(progress.most_batches, progress.n_batches);
    if (selection.is_last && progress.n_lists == 0) progress.phase = GROWN;
    __syncwarp();
    if (lane_index() == 0) *batch.progress = progress;
  }
  __syncthreads();
  if (shared.phase == GROWN) write_outputs(params, grower, shared);
}

// Keep the grown tree for the host, and move on to the next. One thread does it.
KERNEL void end_tree(NodeBatch batch, TreeGrower grower, int measures_bounds) {
  if (grid_thread() != 0) return;
  Progress& progress = *batch.progress;
  if (progress.phase != GROWN) return;
  grower.summaries[progress.n_finished] = {progress.scale(), progress.n_nodes};
  progress.phase = WAITING;
  progress.tree += 1;
  progress.n_finished += 1;
  progress.root = {};
  progress.squares = 0;
  if (measures_bounds) {
    progress.gradient_bound = 0.0;
    progress.hessian_bound = 0.0;
  }
}
