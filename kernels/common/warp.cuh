// What the lanes of a warp do together. All 32 lanes must reach each of these calls.
#pragma once
#include "common/common.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;

DEVICE u32 lanes_where(bool vote) { return __ballot_sync(ALL_LANES, vote); }
DEVICE bool any_lane(bool vote) { return __any_sync(ALL_LANES, vote); }

DEVICE u32 lanes_before(int lane) { return (1u << lane) - 1; }
DEVICE u32 lanes_through(int lane) { return ALL_LANES >> (WARP_SIZE - 1 - lane); }
DEVICE int first_lane(u32 lanes) { return __ffs(lanes) - 1; }
DEVICE int last_lane(u32 lanes) { return WARP_SIZE - 1 - __clz(lanes); }

// How many of `lanes` come before the calling one.
DEVICE int rank_among(u32 lanes) { return __popc(lanes & lanes_before(lane_index())); }

// The `value` of another lane. Lane numbers wrap around.
template <class T>
DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(ALL_LANES, value, lane);
}

// Consecutive lanes that work as a group. Each lane holds its own group, and groups are disjoint.
struct Lanes {
  int first;
  int last;

  DEVICE int size() const { return last - first + 1; }
  DEVICE u32 mask() const { return lanes_through(last) & ~lanes_before(first); }
  DEVICE u32 where(bool vote) const { return lanes_where(vote) & mask(); }
};

DEVICE Lanes whole_warp() { return {0, WARP_SIZE - 1}; }

// Combine the values of a group. Every lane of it gets the result.
template <class T, class Combine>
DEVICE T reduce(Lanes group, T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
    const T other = __shfl_down_sync(ALL_LANES, value, distance);
    if (lane_index() + distance <= group.last) value = combine(value, other);
  }
  return shuffle(value, group.first);
}

template <class T>
DEVICE T sum_of(Lanes group, T value) {
  return reduce(group, value, [](T a, T b) { return a + b; });
}

template <class T>
DEVICE T least_of(Lanes group, T value) {
  return reduce(group, value, [](T a, T b) { return lesser(a, b); });
}

template <class T>
DEVICE T greatest_of(Lanes group, T value) {
  return reduce(group, value, [](T a, T b) { return greater(a, b); });
}

// The sum of the values of this lane and all earlier ones.
template <class T>
DEVICE T running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
    const T earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

// The sum of the values of any set of lanes; each lane may name a different set.
template <class T>
DEVICE T sum_over(u32 lanes, T value) {
  T sum = 0;
  for (; any_lane(lanes != 0); lanes &= lanes - 1) {
    const T other = shuffle(value, first_lane(lanes));
    if (lanes != 0) sum += other;
  }
  return sum;
}

// The lanes of a group whose key is below the caller's, and those whose key equals it.
struct Comparison {
  u32 below;
  u32 equal;

  // The caller's place in a stable sort of the group.
  DEVICE int place() const { return __popc(below) + rank_among(equal); }
};

// Compares all pairs at once, a ballot for each of the keys' `n_bits`, from the highest down.
DEVICE Comparison compare_keys(Lanes group, int key, int n_bits) {
  Comparison result = {0, group.mask()};
  for (int bit = n_bits - 1; bit >= 0; --bit) {
    const bool is_set = key >> bit & 1;
    const u32 set = lanes_where(is_set);
    if (is_set) result.below |= result.equal & ~set;
    result.equal &= is_set ? set : ~set;
  }
  return result;
}

// Invert a permutation: the lane whose `destination` is the calling lane.
DEVICE int source_lane(int destination) {
  __shared__ int sources[MAX_WARPS][WARP_SIZE];
  sources[warp_index()][destination] = lane_index();
  __syncwarp();
  const int source = sources[warp_index()][lane_index()];
  __syncwarp();
  return source;
}
