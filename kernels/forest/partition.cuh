// Carrying out a chosen split: moving entries, recording the split and making the children.
#pragma once
#include "forest/candidates.cuh"

constexpr int ENTRIES_PER_LANE = 4;  // a warp claims room for this many rounds with one atomic
constexpr int ENTRIES_PER_WARP = ENTRIES_PER_LANE * WARP_SIZE;

// A block moves `count` of a node's entries, from `offset` on, to its children's buffer.
//
// Left entries fill the node's range from the front and right ones from the back, in any order:
// sums are integers. `moved` counts each side, in shared or global memory. It holds no barrier.
DEVICE void partition(const Problem& problem, const Growth& growth, const Node& node,
                      const Choice& choice, int offset, int count, int* moved) {
  const Entry* from = growth.entries_of(node) + offset;
  Entry* to = growth.entries(1 - node.buffer()) + node.begin;
  const int stride = warps_in_block() * ENTRIES_PER_WARP;
  for (int first = warp_index() * ENTRIES_PER_WARP; first < count; first += stride) {
    Entry held[ENTRIES_PER_LANE];
    int bins[ENTRIES_PER_LANE];
#pragma unroll
    for (int i = 0; i < ENTRIES_PER_LANE; ++i) {
      held[i] = load_whole(from + lesser(first + i * WARP_SIZE + lane_index(), count - 1));
      bins[i] = problem.bin(held[i], choice.feature);
    }

    u32 going_left[ENTRIES_PER_LANE];
    int n_left = 0;
#pragma unroll
    for (int i = 0; i < ENTRIES_PER_LANE; ++i) {
      const bool has_entry = first + i * WARP_SIZE + lane_index() < count;
      going_left[i] = lanes_where(has_entry && choice.sends_left(bins[i]));
      n_left += __popc(going_left[i]);
    }
    const int n_right = lesser(ENTRIES_PER_WARP, count - first) - n_left;
    const int side = lane_index();
    const int claimed = side < 2 ? atomicAdd(moved + side, side == 0 ? n_left : n_right) : 0;
    int next_left = shuffle(claimed, 0);
    int next_right = node.rows - shuffle(claimed, 1) - n_right;

#pragma unroll
    for (int i = 0; i < ENTRIES_PER_LANE; ++i) {
      if (first + i * WARP_SIZE + lane_index() >= count) break;
      const bool goes_left = going_left[i] >> lane_index() & 1;
      const int left_place = next_left + rank_among(going_left[i]);
      const int right_place = next_right + rank_among(~going_left[i]);
      to[goes_left ? left_place : right_place] = held[i];
      next_left += __popc(going_left[i]);
      next_right += __popc(~going_left[i]);
    }
  }
}

// One thread stores a split where its right child starts.
DEVICE void record_split(const Problem& problem, const Growth& growth, const Node& node,
                         const Choice& choice, int left_rows) {
  Split split = split_of(problem, node, choice);
  split.left_size = left_rows;
  growth.splits[node.begin + left_rows] = split;
  growth.ancestry[node.begin + left_rows] = node.left_turns - node.tree;
  if (growth.gains) growth.gains[node.begin + left_rows] = choice.gain;
}

DEVICE Node child_of(const TreeParams& params, const Node& parent, const Choice& choice,
                     int left_rows, bool is_right) {
  Node child = parent;
  child.key = draw(parent.key, CHILD + is_right);
  child.begin += is_right ? left_rows : 0;
  child.rows = is_right ? parent.rows - left_rows : left_rows;
  child.depth += 1;
  child.left_turns += !is_right;

  // A monotonic split puts a wall between its children.
  const int direction = params.direction(choice.feature);
  const bool is_above_wall = (direction > 0) == is_right;
  if (direction != 0 && is_above_wall) child.low = choice.wall;
  if (direction != 0 && !is_above_wall) child.high = choice.wall;
  return child;
}
