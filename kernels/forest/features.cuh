// Which features a node searches. See `gputrees/backends/numpy/forest/features.py`.
#pragma once
#include "forest/level.cuh"
#include "common/warp.cuh"

constexpr int NO_FEATURE = -1;
constexpr u64 LAST_PRIORITY = ~0ull;

DEVICE u64 priority_of(const Node& node, int feature) {
  return draw(node.key, FEATURE_PRIORITY + feature);
}

// The feature that a Fisher-Yates shuffle of the allowed ones leaves in `slot`.
//
// Nothing is stored. The lanes of the node's `group` each redraw one swap, from this slot's back
// to the first, and follow the pick through those that moved it. The whole warp must call this;
// a group that is not `active` gets some allowed feature.
DEVICE int drawn_feature(const Problem& problem, const Node& node, int slot, Lanes group,
                         bool active = true) {
  const int* allowed = problem.allowed_in(node.tree);
  if (problem.searches_every_feature()) return allowed[slot];

  int pick = 0;
  for (int latest = active ? slot : -1; any_lane(latest >= 0); latest -= group.size()) {
    const int step = latest - (lane_index() - group.first);
    const int swap = step + below(draw(node.key, FEATURE_SUBSET + step), problem.n_allowed - step);
    const int latest_swap = shuffle(swap, group.first);
    if (latest == slot) pick = latest_swap;

    int undone = slot;  // the swaps from here on are accounted for
    while (true) {
      const u32 movers = group.where(step >= 0 && step < undone && swap == pick);
      if (!any_lane(movers != 0)) break;
      if (movers != 0) {
        undone = latest - (first_lane(movers) - group.first);
        pick = undone;
      }
    }
  }
  return allowed[pick];
}

// The varying feature of lowest priority, which stands in where all drawn ones are constant.
//
// `varies(feature, matters)` tests the node. It is called for every feature, so it may hold
// barriers, but its answer is used only where it `matters`.
template <class Test>
DEVICE int stand_in_feature(const Problem& problem, const Node& node, Test varies) {
  int found = NO_FEATURE;
  u64 lowest = LAST_PRIORITY;
#pragma unroll 1
  for (int index = 0; index < problem.n_allowed; ++index) {
    const int feature = problem.allowed_in(node.tree)[index];
    const u64 priority = priority_of(node, feature);
    const bool matters = priority <= lowest;
    if (varies(feature, matters) && matters) {
      found = feature;
      lowest = priority;
    }
  }
  return found;
}

// A candidate for the stand-in, among sparse cells. Their features are too many to test each.
struct StandIn {
  u64 priority = LAST_PRIORITY;
  int feature = NO_FEATURE;
};

// `best`, or an allowed feature of lower priority that one row stores and the other does not
// store alike. A feature varies in a node only if some row differs so from a `witness`.
DEVICE StandIn lowest_difference(const Problem& problem, const Node& node, Entry entry,
                                 Entry witness, StandIn best) {
  const SparseRows& cells = problem.sparse;
  const int* allowed = problem.allowed_in(node.tree);
#pragma unroll 1
  for (int side = 0; side < 2; ++side) {
    const u32 row = side == 0 ? entry.row() : witness.row();
    const u32 other = side == 0 ? witness.row() : entry.row();
#pragma unroll 1
    for (i64 place = cells.starts[row]; place < cells.starts[row + 1]; ++place) {
      const int feature = cells.features[place];
      const u64 priority = priority_of(node, feature);
      if (priority > best.priority) continue;
      if (cells.at<Cell>(other, feature) == cells.stored_at<Cell>(place)) continue;
      const auto has_passed = [&](int index) { return allowed[index] >= feature; };
      const int index = first_where(0, problem.n_allowed - 1, has_passed);
      if (allowed[index] == feature) best = {priority, feature};
    }
  }
  return best;
}

// The lowest of a group's candidates. The whole warp must call this.
DEVICE StandIn lowest_of(Lanes group, StandIn own) {
  const u64 priority = least_of(group, own.priority);
  return {priority, greatest_of(group, own.priority == priority ? own.feature : NO_FEATURE)};
}
