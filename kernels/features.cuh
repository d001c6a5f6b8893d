// Which features a node searches. See `gputrees/backends/numpy/features.py`.
#pragma once
#include "level.cuh"
#include "warp.cuh"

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
