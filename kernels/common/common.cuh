// Types and index helpers for every kernel. NVRTC has no standard headers, so none is used.
//
// Grids and blocks are one-dimensional, and a block is a whole number of warps. Rows, features
// and bins are counted in `int`; any product of two of them is an `i64`.
#pragma once

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

constexpr int WARP_SIZE = 32;
constexpr int MAX_THREADS = 256;  // in a block, unless a kernel says otherwise
constexpr int MAX_WARPS = MAX_THREADS / WARP_SIZE;

// The block's dynamic shared memory, whose size the launch sets.
extern __shared__ __align__(16) u8 shared_bytes[];

DEVICE int lane_index() { return threadIdx.x % WARP_SIZE; }
DEVICE int warp_index() { return threadIdx.x / WARP_SIZE; }
DEVICE int warps_in_block() { return blockDim.x / WARP_SIZE; }

// For loops in which the whole grid strides over a range, a thread or a warp to an item.
DEVICE i64 grid_thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE i64 grid_threads() { return i64(gridDim.x) * blockDim.x; }
DEVICE i64 grid_warp() { return grid_thread() / WARP_SIZE; }
DEVICE i64 grid_warps() { return grid_threads() / WARP_SIZE; }

template <class T>
DEVICE T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
DEVICE T greater(T a, T b) {
  return b > a ? b : a;
}

// How many groups of `size` it takes to hold `count` items.
template <class T>
DEVICE T groups_of(T count, int size) {
  return (count + size - 1) / size;
}

// The first index in [low, high) where `has_passed` holds, or `high`. Once true it stays true.
template <class Index, class Test>
DEVICE Index first_where(Index low, Index high, Test has_passed) {
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (has_passed(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// Read an aligned struct with one wide load. Left alone, the compiler reads it field by field.
template <class T>
DEVICE T load_whole(const T* address) {
  T value;
  if constexpr (sizeof(T) == 16 && alignof(T) == 16) {
    const int4 words = *reinterpret_cast<const int4*>(address);
    memcpy(&value, &words, sizeof(T));
  } else if constexpr (sizeof(T) == 8 && alignof(T) == 8) {
    const int2 words = *reinterpret_cast<const int2*>(address);
    memcpy(&value, &words, sizeof(T));
  } else {
    value = *address;
  }
  return value;
}

DEVICE void add_global(int* sum, int amount) { atomicAdd(sum, amount); }
DEVICE void add_global(i64* sum, i64 amount) { atomicAdd(reinterpret_cast<u64*>(sum), amount); }
DEVICE void add_shared(int* sum, int amount) { atomicAdd(sum, amount); }

// Shared memory has no native 64-bit addition. Whichever thread wraps the low word carries one
// into the high word, so the sum is exact once every thread has finished.
DEVICE void add_in_halves(u32* low_word, u32* high_word, i64 amount) {
  const u32 low = u32(amount);
  const u32 carry = atomicAdd(low_word, low) + low < low;
  const u32 high = u32(amount >> 32) + carry;
  if (high != 0) atomicAdd(high_word, high);
}

DEVICE void add_shared(i64* sum, i64 amount) {
  u32* words = reinterpret_cast<u32*>(sum);
  add_in_halves(words, words + 1, amount);
}
