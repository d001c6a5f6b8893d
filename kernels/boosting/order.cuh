// Which nodes a batch splits. One warp calls these; each lane has its own equal copy of `Progress`.
#pragma once
#include "boosting/grower.cuh"
#include "common/heap.cuh"

struct Selection {
  int n_parents;  // in `TreeGrower::parents`
  bool is_last;   // no older node will be split after them
};

// Depth-wise growth splits every node that has a gain, in order of creation.
DEVICE Selection select_depth_wise(const TreeGrower& grower, Progress& progress) {
  Node* nodes = grower.nodes(progress);
  int n_parents = 0;
  while (progress.first_waiting < progress.n_nodes && n_parents < grower.width) {
    const int room = lesser(grower.width - n_parents, WARP_SIZE);
    const int n_tried = lesser(progress.n_nodes - progress.first_waiting, room);
    const int number = progress.first_waiting + lane_index();
    const bool has_gain = lane_index() < n_tried && nodes[number].gain > 0.0;
    const u32 chosen = lanes_where(has_gain);
    if (has_gain) {
      nodes[number].is_split = true;
      grower.parents[n_parents + rank_among(chosen)] = number;
    }
    n_parents += __popc(chosen);
    progress.first_waiting += n_tried;
  }
  return {n_parents, progress.first_waiting == progress.n_nodes};
}

struct LeafOrder {
  const Node* nodes;

  DEVICE bool operator()(int a, int b) const {
    if (nodes[a].gain != nodes[b].gain) return nodes[a].gain > nodes[b].gain;
    return nodes[a].key < nodes[b].key;
  }
};

// Split leaves in order of gain while their children are known. One lane does it.
DEVICE void split_in_turn(const TreeGrower& grower, Progress& progress) {
  Node* nodes = grower.nodes(progress);
  Heap<int, LeafOrder> leaves = {grower.leaves, progress.n_leaves, {nodes}};
  if (lane_index() == 0) {
    if (progress.n_nodes == 1 && nodes[0].gain > 0.0) leaves.push(0);
    while (progress.splits_left > 0 && leaves.count > 0 && nodes[leaves.items[0]].child != 0) {
      Node& best = nodes[leaves.pop()];
      best.is_split = true;
      progress.splits_left -= 1;
      if (nodes[best.child].gain > 0.0) leaves.push(best.child);
      if (nodes[best.child + 1].gain > 0.0) leaves.push(best.child + 1);
    }
  }
  __syncwarp();
  progress.splits_left = shuffle(progress.splits_left, 0);
  progress.n_leaves = shuffle(leaves.count, 0);
}

// Write up to `room` nodes after the `best` leaf in `TreeGrower::parents`, and return how many:
// those with no children yet that are among the next `splits_left` by gain. A wrong guess costs
// only time, so gains are sorted into *grades* that are about 4% apart.
DEVICE int guess_next_splits(const TreeGrower& grower, const Progress& progress, int best,
                             int room) {
  constexpr int N_GRADES = 256;
  constexpr int GRADE_SHIFT = 48;
  __shared__ int n_unsplit[N_GRADES];
  __shared__ int places[N_GRADES];  // each grade's nodes with no children; then where they go
  const Node* nodes = grower.nodes(progress);
  const i64 best_bits = __double_as_longlong(nodes[best].gain);
  const auto for_each_rival = [&](auto visit) {
    for (int number = lane_index(); number < progress.n_nodes; number += WARP_SIZE) {
      const Node& node = nodes[number];
      if (node.gain == 0.0 || node.is_split || number == best) continue;
      const i64 below_best = greater(best_bits - __double_as_longlong(node.gain), 0ll);
      visit(node, int(lesser<i64>(below_best >> GRADE_SHIFT, N_GRADES - 1)));
    }
    __syncwarp();
  };

  for (int grade = lane_index(); grade < N_GRADES; grade += WARP_SIZE) {
    n_unsplit[grade] = 0;
    places[grade] = 0;
  }
  __syncwarp();
  for_each_rival([&](const Node& node, int grade) {
    atomicAdd(n_unsplit + grade, 1);
    if (node.child == 0) atomicAdd(places + grade, 1);
  });

  int n_ahead = 1;
  int n_likely = 0;
  for (int grade = lane_index(); grade < N_GRADES; grade += WARP_SIZE) {
    const int through = n_ahead + running_sum(n_unsplit[grade]);
    const bool is_likely = through - n_unsplit[grade] < progress.splits_left;
    const int n_own = is_likely ? places[grade] : 0;
    const int end = n_likely + running_sum(n_own);
    places[grade] = end - n_own;
    n_ahead = shuffle(through, WARP_SIZE - 1);
    n_likely = shuffle(end, WARP_SIZE - 1);
  }
  __syncwarp();

  const int n_guesses = lesser(n_likely, room);
  for_each_rival([&](const Node& node, int grade) {
    if (node.child != 0) return;
    const int place = atomicAdd(places + grade, 1);
    if (place < n_guesses) grower.parents[1 + place] = node.number;
  });
  return n_guesses;
}

// Best-first growth needs the children of the leaf whose turn it is, and works ahead on others.
DEVICE Selection select_best_first(const TreeGrower& grower, Progress& progress) {
  split_in_turn(grower, progress);
  if (progress.splits_left == 0 || progress.n_leaves == 0) return {0, true};
  const int best = grower.leaves[0];
  if (lane_index() == 0) grower.parents[0] = best;
  if (progress.splits_left == 1) {
    if (lane_index() == 0) grower.nodes(progress)[best].is_split = true;
    return {1, true};
  }
  // Guesses must leave nodes for all the splits to come, in case every one of them is wrong.
  const int spare_splits = (grower.most_nodes - progress.n_nodes) / 2 - progress.splits_left;
  const int room = lesser(lesser(grower.width, progress.splits_left) - 1, spare_splits);
  return {1 + (room > 0 ? guess_next_splits(grower, progress, best, room) : 0), false};
}
