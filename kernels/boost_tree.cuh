// The tree side, in kernels of one block. See `backends/numpy/boosting/sapling.py`.
#pragma once
#include "boost_levels.cuh"
#include "boost_order.cuh"

constexpr int MAX_SELECTING_THREADS = 512;
constexpr u64 EVERY_BIT = ~0ull;

DEVICE bool may_split(const Rules& rules, i64 rows, int depth) {
  return rows >= 2ll * rules.min_leaf_rows && depth < rules.max_depth;
}

DEVICE double value_of(Sums sums, double l2, double low, double high) {
  return node_value(double(sums.gradient), double(sums.hessian), l2, low, high);
}

// Make the root, and a wave that counts it. One thread does it.
KERNEL void start_tree(Rows rows, Rules rules, Wave wave, Sapling sapling) {
  if (grid_thread() != 0) return;
  Progress& progress = *wave.progress;
  if (progress.phase != WAITING) return;
  const Derivatives units = progress.units();
  const double high = rules.largest_step * (units.hessian / units.gradient);
  Node root = {rules.root_key(progress.tree), progress.root, 0.0, -high, high};
  const double l2 = rules.l2 / units.hessian;
  if (root.sums.rows > 0) {
    root.value = value_of(root.sums, l2, root.low, root.high);
    const double scale = squared_scale(progress.extra_bits);
    root.charge = level_charge(double(progress.squares), double(root.sums.hessian), scale);
  }
  const bool is_searched = may_split(rules, root.sums.rows, 0);

  sapling.nodes(progress)[0] = root;
  sapling.searches[0] = {EVERY_BIT, is_searched ? 0 : NO_HISTOGRAM, NO_HISTOGRAM};
  for (int word = 0; word < rules.n_words; ++word) sapling.shared_sets[word] = EVERY_BIT;
  wave.lists[0] = {{}, 0, int(rows.count), 0};

  progress.phase = GROWING;
  progress.n_waves = 0;
  progress.n_nodes = 1;
  progress.first_new = 0;
  progress.first_waiting = 0;
  progress.splits_left = sapling.max_splits;
  progress.n_leaves = 0;
  progress.n_histograms = 1;
  progress.n_lists = is_searched;
  progress.lists_every_row = true;
}

// Give a node the best of its choices. The whole warp must call this.
DEVICE void take_best_choice(Node& node, const Choice* choices, int n_choices) {
  const Choice* best = nullptr;
  for (int index = lane_index(); index < n_choices; index += WARP_SIZE) {
    const Choice* other = choices + index;
    if (!best || beats(node, other->gain, other->feature, best->gain, best->feature)) best = other;
  }
  const double gain = greatest_of(whole_warp(), best ? best->gain : 0.0);
  const bool is_tied = best && best->gain == gain && gain > 0.0;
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
DEVICE void make_children(const Rules& rules, const Sapling& sapling, Node* nodes,
                          const Node& parent, double l2) {
  const Sums right_sums = parent.sums - parent.left;
  const double left_value = value_of(parent.left, l2, parent.low, parent.high);
  const double right_value = value_of(right_sums, l2, parent.low, parent.high);
  // A monotonic split puts a wall between its children, midway between their values.
  const int direction = rules.monotonic == nullptr ? 0 : rules.monotonic[parent.feature];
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
    sapling.routes[child.number] = {nullptr, 0, 0, 0, 0, NO_LIST, NO_LIST};
    sapling.searches[child.number] = {EVERY_BIT, NO_HISTOGRAM, NO_HISTOGRAM};
    for (i64 word = 0, n_words = rules.n_words; word < n_words; ++word) {
      const u64 above = sapling.shared_sets[parent.number * n_words + word];
      const u64 own = rules.interactions[parent.feature * n_words + word];
      sapling.shared_sets[child.number * n_words + word] = above & own;
    }
  }
}

// What the next wave does for a parent's child on one side.
struct ChildWork {
  int rows;
  bool is_searched;
  bool is_counted;
  int list;
  int histogram;
};

// Give the counted children of a warp's parents, on one side, their lists and histograms.
DEVICE void open_lists(const Wave& wave, const Sapling& sapling, Progress& progress, int& n_listed,
                       ChildWork& child) {
  const u32 counted = lanes_where(child.is_counted);
  const int end = n_listed + running_sum(child.is_counted ? child.rows : 0);
  if (child.is_counted) {
    child.list = progress.n_lists + rank_among(counted);
    child.histogram = child.list + (sapling.subtracts ? progress.n_histograms : 0);
    wave.lists[child.list] = {{}, end - child.rows, 0, child.histogram};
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

// Give the selected nodes children and routes, and set up the next wave. A lane to a parent.
DEVICE void split_parents(const Rules& rules, const Wave& wave, const Sapling& sapling,
                          Progress& progress, int n_parents) {
  Node* nodes = sapling.nodes(progress);
  const double l2 = rules.l2 / progress.units().hessian;
  const bool goes_on = sapling.max_splits == 0 || progress.splits_left > 1;
  int n_listed = 0;
  progress.n_lists = 0;
  for (int first = 0; first < n_parents; first += WARP_SIZE) {
    const int index = first + lane_index();
    const bool has_parent = index < n_parents;
    Node& parent = nodes[has_parent ? sapling.parents[index] : 0];
    ChildWork left = {int(parent.left.rows), false, false, NO_LIST};
    ChildWork right = {int(parent.sums.rows - parent.left.rows), false, false, NO_LIST};
    left.is_searched = has_parent && goes_on && may_split(rules, left.rows, parent.depth + 1);
    right.is_searched = has_parent && goes_on && may_split(rules, right.rows, parent.depth + 1);
    left.is_counted = left.is_searched;
    right.is_counted = right.is_searched;
    if (sapling.subtracts) {
      left.is_counted = right.is_searched && left.rows <= right.rows;
      right.is_counted = left.is_searched && left.rows > right.rows;
    }
    open_lists(wave, sapling, progress, n_listed, left);
    open_lists(wave, sapling, progress, n_listed, right);
    if (!has_parent) continue;

    parent.child = progress.n_nodes + 2 * index;
    make_children(rules, sapling, nodes, parent, l2);
    const int inherited = sapling.searches[parent.number].histogram;
    sapling.searches[parent.child] = search_of(left, right, inherited);
    sapling.searches[parent.child + 1] = search_of(right, left, inherited);
    const u32* set = sapling.set_of(progress, parent.number, wave.set_words);
    const bool has_set = wave.bins.categorical[parent.feature];
    sapling.routes[parent.number] = {has_set ? set : nullptr, parent.feature, parent.cut,
                                     parent.missing_left, parent.child, left.list, right.list};
  }
  progress.first_new = progress.n_nodes;
  progress.n_nodes += 2 * n_parents;
  progress.n_histograms += progress.n_lists;
  progress.lists_every_row = false;
  progress.has_routes = n_parents > 0;
}

// The node itself; or the leaf above it, if it was made ahead and then not needed.
DEVICE int holder_of(const Node* nodes, int number) {
  while (number != 0 && !nodes[nodes[number].parent].is_split) number = nodes[number].parent;
  return number;
}

DEVICE void write_outputs(const Rules& rules, const Sapling& sapling, const Progress& progress) {
  const Node* nodes = sapling.nodes(progress);
  const Derivatives units = progress.units();
  for (int number = threadIdx.x; number < progress.n_nodes; number += blockDim.x) {
    const double step = nodes[holder_of(nodes, number)].value * (units.gradient / units.hessian);
    sapling.outputs[number] = step * rules.learning_rate;
  }
}

// Finish a wave: a warp to each new node takes its best split, and one warp plans the next wave.
KERNEL void __launch_bounds__(MAX_SELECTING_THREADS)
    select_wave(Rules rules, Wave wave, Sapling sapling) {
  const Progress& shared = *wave.progress;
  if (shared.phase != GROWING) {
    if (threadIdx.x == 0) wave.progress->has_routes = false;
    return;
  }
  for (int index = warp_index(); index < shared.n_nodes - shared.first_new;
       index += warps_in_block()) {
    const int number = shared.first_new + index;
    if (sapling.searches[number].histogram == NO_HISTOGRAM) continue;
    Node& node = sapling.nodes(shared)[number];
    take_best_choice(node, sapling.choices_of(shared, number), sapling.n_choices);
    if (wave.set_words == 0) continue;
    __syncwarp();
    if (node.gain == 0.0 || !wave.bins.categorical[node.feature]) continue;
    const Sums* histogram = wave.histogram(sapling.searches[number].histogram);
    u32* set = sapling.set_of(shared, number, wave.set_words);
    write_set(rules, node, histogram + wave.bins.starts[node.feature],
              wave.bins.counts[node.feature], set, wave.set_words);
  }
  __syncthreads();

  if (warp_index() == 0) {
    Progress progress = shared;
    const Selection selection = sapling.max_splits == 0 ? select_depth_wise(sapling, progress)
                                                        : select_best_first(sapling, progress);
    __syncwarp();
    split_parents(rules, wave, sapling, progress, selection.n_parents);
    progress.n_waves += 1;
    progress.most_waves = greater(progress.most_waves, progress.n_waves);
    if (selection.is_last && progress.n_lists == 0) progress.phase = GROWN;
    __syncwarp();
    if (lane_index() == 0) *wave.progress = progress;
  }
  __syncthreads();
  if (shared.phase == GROWN) write_outputs(rules, sapling, shared);
}

// Keep the grown tree for the host, and move on to the next. One thread does it.
KERNEL void end_tree(Wave wave, Sapling sapling, int measures_bounds) {
  if (grid_thread() != 0) return;
  Progress& progress = *wave.progress;
  if (progress.phase != GROWN) return;
  sapling.summaries[progress.n_finished] = {progress.units(), progress.n_nodes};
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
