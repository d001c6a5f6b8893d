// One block finds one node's best split. All its threads must call each function here.
//
// It takes the node's features a few at a time. Every thread helps to fill their histograms, and
// then each warp scans some of them.
#pragma once
#include "forest/scan.cuh"

// A block's working memory: `n_slots` histograms, a list of occupied bins for each warp, and a list
// of channels. It is dynamic shared memory unless one histogram outgrows that.
struct Scratch {
  u8* spilled;  // (blocks, block_bytes) in global memory, or null
  i64 block_bytes;
  i64 occupied_offset;
  i64 channels_offset;
  int n_slots;

  // The host picks the general variant where it spills, so the others address shared memory only.
  DEVICE bool is_spilled() const { return ANY_TASK && spilled; }

  DEVICE u8* bytes() const {
    return is_spilled() ? spilled + blockIdx.x * block_bytes : shared_bytes;
  }

  DEVICE Sum* table() const { return reinterpret_cast<Sum*>(bytes()); }
  DEVICE int* channels() const { return reinterpret_cast<int*>(bytes() + channels_offset); }

  DEVICE Cell* occupied(const Bins& bins) const {
    return reinterpret_cast<Cell*>(bytes() + occupied_offset) + warp_index() * bins.width;
  }
};

// Whether any entry passes a test. It stops at the first, so most calls read very few.
template <class Test>
DEVICE bool any_entry(const Entry* entries, int n_entries, Test test) {
  for (int first = 0; first < n_entries; first += blockDim.x) {
    const int index = first + threadIdx.x;
    if (__syncthreads_or(index < n_entries && test(entries[index]))) return true;
  }
  return false;
}

// The classes among some entries or, where `entries` is null, every channel.
DEVICE Channels list_channels(const Problem& problem, const Entry* entries, int n_entries,
                              int* listed) {
  if (!ANY_TASK) return {};
  __shared__ Channels channels;
  const Targets& targets = problem.targets;
  const bool takes_all = !entries || !targets.are_classes();

  // The list starts as a flag for each channel. Monotonic bounds read the last one, present or not.
  for (int channel = threadIdx.x; channel < targets.n_channels(); channel += blockDim.x) {
    listed[channel] =
        takes_all || (problem.params.monotonic && channel == targets.n_channels() - 1);
  }
  __syncthreads();
  for (int index = threadIdx.x; !takes_all && index < n_entries; index += blockDim.x) {
    for (int output = 0; output < targets.n_outputs(); ++output) {
      atomicAdd(listed + targets.label(entries[index], output), 1);  // plain stores would race
    }
  }
  __syncthreads();

  if (warp_index() == 0) {
    Channels found = {listed, 0, 0};
    for (int first = 0; first < targets.n_channels(); first += WARP_SIZE) {
      const int channel = first + lane_index();
      const bool is_present = channel < targets.n_channels() && listed[channel];
      const u32 present = lanes_where(is_present);
      __syncwarp();  // the list overwrites flags that have been read
      if (is_present) listed[found.count + rank_among(present)] = channel;
      found.count += __popc(present);
      const bool is_rival = is_present && channel < targets.first_output_classes;
      found.in_first_output += __popc(lanes_where(is_rival));
    }
    if (lane_index() == 0) channels = found;
  }
  __syncthreads();
  return channels;
}

// The best of some choices, for different features.
DEVICE const Choice& best_of(const Choice* choices, int n_choices) {
  const Choice* best = choices;
  for (const Choice* other = choices + 1; other < choices + n_choices; ++other) {
    if (best->loses_to(other->gain, other->priority)) best = other;
  }
  return *best;
}

// The feature that stands in for a node's drawn ones, for every thread.
DEVICE int stand_in_for_block(const Problem& problem, const Node& node, const Entry* entries) {
  if constexpr (SPARSE) {
    __shared__ u64 priorities[MAX_WARPS];
    __shared__ int features[MAX_WARPS];
    StandIn own;
    for (int index = threadIdx.x; index < node.rows; index += blockDim.x) {
      own = lowest_difference(problem, node, entries[index], entries[0], own);
    }
    own = lowest_of(whole_warp(), own);
    if (lane_index() == 0) {
      priorities[warp_index()] = own.priority;
      features[warp_index()] = own.feature;
    }
    __syncthreads();
    const int warp = lane_index() % warps_in_block();
    return lowest_of(whole_warp(), {priorities[warp], features[warp]}).feature;
  }
  return stand_in_feature(problem, node, [&](int feature, bool matters) {
    const auto differs = [&](Entry entry) {
      return problem.bin(entry, feature) != problem.bin(entries[0], feature);
    };
    return matters && any_entry(entries, node.rows, differs);
  });
}

// The node's best split, for every thread. `stored` holds the histograms of its drawn features if
// other blocks have counted them, and is otherwise null.
//
// It starts with a barrier, so a block may call it again straight away.
DEVICE Choice search_node(const Problem& problem, const Node& node, const Entry* entries,
                          const Scratch& scratch, const Sum* stored) {
  __shared__ int features[MAX_SLOTS];
  __shared__ Choice best_by_warp[MAX_WARPS];
  const auto is_unlike = [&](Entry entry) { return problem.targets.differ(entry, entries[0]); };
  if (!any_entry(entries, node.rows, is_unlike)) return no_choice();
  const Channels channels =
      list_channels(problem, stored ? nullptr : entries, node.rows, scratch.channels());

  // The pass after the last drawn feature is for a stand-in, if the node needs one.
  const int n_drawn = problem.params.max_features;
  Choice& best = best_by_warp[warp_index()];
  if (lane_index() == 0) best = no_choice();
  bool varies = false;
  int stand_in = NO_FEATURE;
  for (int first = 0; stand_in == NO_FEATURE; first += scratch.n_slots) {
    int n_slots = lesser(scratch.n_slots, n_drawn - first);
    if (first >= n_drawn) {
      if (problem.searches_every_feature() || __syncthreads_or(varies)) break;
      stand_in = stand_in_for_block(problem, node, entries);
      if (stand_in == NO_FEATURE) break;
      n_slots = 1;
      stored = nullptr;
    }

    // A warp prepares the slots that it will scan, so no barrier is needed between passes.
    for (int slot = warp_index(); slot < n_slots; slot += warps_in_block()) {
      const int feature =
          first < n_drawn ? drawn_feature(problem, node, first + slot, whole_warp()) : stand_in;
      if (lane_index() == 0) features[slot] = feature;
      const Sum* source = stored ? stored + i64(first + slot) * histogram_size(problem) : nullptr;
      reset(problem, channels, histogram_at(problem, scratch.table(), slot), source);
    }
    __syncthreads();
    if (!stored && scratch.is_spilled()) {
      fill<Memory::GLOBAL>(problem, entries, node.rows, features, n_slots, scratch.table());
    } else if (!stored) {
      Sum* table = reinterpret_cast<Sum*>(shared_bytes);
      fill<Memory::SHARED>(problem, entries, node.rows, features, n_slots, table);
    }
    __syncthreads();
    for (int slot = warp_index(); slot < n_slots; slot += warps_in_block()) {
      const Histogram histogram = histogram_at(problem, scratch.table(), slot);
      Cell* occupied = scratch.occupied(problem.bins);
      varies |= scan(problem, node, channels, features[slot], histogram, occupied, best);
      __syncwarp();
    }
  }
  __syncthreads();
  return best_of(best_by_warp, warps_in_block());
}
