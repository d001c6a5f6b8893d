// Histograms: for one feature in one node, the sums of the entries in each bin.
//
// A histogram is `n_planes` rows of `plane_size` sums. There is a plane for each channel; then,
// for regression, one for the weight; then, if leaves need more than one row, one for the rows.
// A plane is padded to a multiple of 16 bytes, and the scan keeps its total in its last place.
#pragma once
#include "forest/level.cuh"
#include "common/warp.cuh"

constexpr int MAX_SLOTS = WARP_SIZE;  // histograms that a block fills in one pass over its entries
constexpr int ENTRIES_IN_FLIGHT = 4;  // a thread starts this many reads before it needs the first

// The channels that a node's histograms use, in order. Absent classes are left out.
struct Channels {
  const int* listed;  // unused where the variant fixes the channels
  int count;
  int in_first_output;

  DEVICE int size() const { return ANY_TASK ? count : CHANNELS; }
  DEVICE int n_rivals() const { return ANY_TASK ? in_first_output : CHANNELS; }
  DEVICE int operator[](int index) const { return ANY_TASK ? listed[index] : index; }
};

DEVICE int weight_plane(const Problem& problem) { return problem.targets.n_channels(); }
DEVICE int rows_plane(const Problem& problem) { return problem.n_planes - 1; }
DEVICE int histogram_size(const Problem& problem) { return problem.n_planes * problem.plane_size; }

template <class Visit>
DEVICE void for_each_plane(const Problem& problem, const Channels& channels, Visit visit) {
  const int n_used = channels.size() + problem.n_planes - problem.targets.n_channels();
#pragma unroll 1
  for (int index = 0; index < n_used; ++index) {
    const int past_channels = index - channels.size();
    visit(past_channels < 0 ? channels[index] : problem.targets.n_channels() + past_channels);
  }
}

struct Histogram {
  Sum* sums;
  int plane_size;

  DEVICE Sum& at(int plane, int bin) const { return sums[plane * plane_size + bin]; }
  DEVICE int total_bin() const { return plane_size - 1; }
};

// Number `slot` of a table of consecutive histograms.
DEVICE Histogram histogram_at(const Problem& problem, Sum* table, i64 slot) {
  return {table + slot * histogram_size(problem), problem.plane_size};
}

// Classes need no plane for the weight: the first output's channels add up to it.
DEVICE Sum weight_at(const Problem& problem, const Channels& channels, Histogram histogram,
                     int bin) {
  if (!problem.targets.are_classes()) return histogram.at(weight_plane(problem), bin);
  Sum weight = 0;
#pragma unroll 2
  for (int index = 0; index < channels.n_rivals(); ++index) {
    weight += histogram.at(channels[index], bin);
  }
  return weight;
}

// A warp sets the planes in use to those of `source`, or to zero where that is null.
DEVICE void reset(const Problem& problem, const Channels& channels, Histogram histogram,
                  const Sum* source) {
  constexpr int SUMS_PER_WORD = sizeof(int4) / sizeof(Sum);
  const int words_per_plane = problem.plane_size / SUMS_PER_WORD;
  int4* to = reinterpret_cast<int4*>(histogram.sums);
  const int4* from = reinterpret_cast<const int4*>(source);
  for_each_plane(problem, channels, [&](int plane) {
    const int end = (plane + 1) * words_per_plane;
#pragma unroll 1
    for (int word = plane * words_per_plane + lane_index(); word < end; word += WARP_SIZE) {
      to[word] = from ? from[word] : int4{0, 0, 0, 0};
    }
  });
}

enum class Memory { SHARED, GLOBAL };

// Calls `add(plane, addend)` for all that an entry adds to its bin.
template <class Add>
DEVICE void for_each_addend(const Problem& problem, Entry entry, Sum first_target, Add add) {
  const Targets& targets = problem.targets;
  if (targets.are_classes()) {
    add(entry.label(), entry.weight);
  } else {
    add(0, first_target);
    add(weight_plane(problem), entry.weight);
  }
#pragma unroll 1
  for (int output = 1; output < targets.n_outputs(); ++output) {
    if (targets.are_classes()) add(targets.label(entry, output), entry.weight);
    if (!targets.are_classes()) add(output, targets.weighted_target(entry, output));
  }
  if (problem.params.min_leaf_rows > 1) add(rows_plane(problem), entry.weight > 0);
}

// A thread calls `add(plane, bin, addend)` for one feature of one in every `n_teams` entries.
template <class Add>
DEVICE void count_strided(const Problem& problem, const Entry* entries, int n_entries, int feature,
                          int team, int n_teams, Add add) {
#pragma unroll 1
  for (int first = team; first < n_entries; first += ENTRIES_IN_FLIGHT * n_teams) {
    Entry held[ENTRIES_IN_FLIGHT];
    int bins[ENTRIES_IN_FLIGHT];
    Sum addends[ENTRIES_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < ENTRIES_IN_FLIGHT; ++i) {
      held[i] = load_whole(entries + lesser(first + i * n_teams, n_entries - 1));
      bins[i] = problem.bin(held[i], feature);
      addends[i] = problem.targets.are_classes() ? 0 : problem.targets.weighted_target(held[i], 0);
    }
#pragma unroll
    for (int i = 0; i < ENTRIES_IN_FLIGHT; ++i) {
      if (first + i * n_teams >= n_entries) break;
      const auto add_to_bin = [&](int plane, Sum addend) { add(plane, bins[i], addend); };
      for_each_addend(problem, held[i], addends[i], add_to_bin);
    }
  }
}

// A block adds entries to the histograms of `n_slots` features. It holds no barrier.
//
// Neighbouring threads take the same entry and different features. So a row is fetched in one
// wide transaction rather than once a feature, and a warp's additions rarely meet in one bin.
template <Memory memory>
DEVICE void fill(const Problem& problem, const Entry* entries, int n_entries, const int* features,
                 int n_slots, Sum* table) {
  const int slot = threadIdx.x % n_slots;
  const int team = threadIdx.x / n_slots;
  const int n_teams = blockDim.x / n_slots;
  if (team == n_teams) return;  // the threads left over
  const Histogram histogram = histogram_at(problem, table, slot);
  const auto add = [&](int plane, int bin, Sum addend) {
    if (memory == Memory::SHARED) add_shared(&histogram.at(plane, bin), addend);
    if (memory == Memory::GLOBAL) add_global(&histogram.at(plane, bin), addend);
  };
  count_strided(problem, entries, n_entries, features[slot], team, n_teams, add);
}
