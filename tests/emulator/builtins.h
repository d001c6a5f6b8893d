// The part of CUDA C++ that the kernels use, for g++.
#pragma once
#include "banks.h"
#include "races.h"
#include "threads.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local

#define frexp __builtin_frexp
#define ldexp __builtin_ldexp
#define rint __builtin_rint
#define fabs __builtin_fabs
#define ceil __builtin_ceil

struct __align__(8) int2 {
  int x, y;
};

struct __align__(16) int4 {
  int x, y, z, w;
};

namespace emulator {

template <class To, class From>
To same_bits(From value) {
  To result = {};
  memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

inline int own_lane() { return threadIdx.x % LANES; }

// Every collective call in the kernels names the whole warp, which is all that is emulated.
inline void require_whole_warp(unsigned mask) {
  if (mask != 0xffffffffu) fail("a collective call names only part of a warp");
}

template <class T>
T exchange(unsigned mask, T value, int source, const void* site) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "CUDA shuffles 32 or 64 bits");
  require_whole_warp(mask);
  uint64_t* offers = own_warp().offers[own_warp().set];
  offers[own_lane()] = same_bits<uint64_t>(value);
  stop(SHUFFLE, site);
  return same_bits<T>(offers[source]);
}

inline unsigned vote(unsigned mask, bool in_favour, const void* site) {
  require_whole_warp(mask);
  Warp& warp = own_warp();
  const int set = warp.set;
  warp.votes[set] |= unsigned(in_favour) << own_lane();
  stop(VOTE, site);
  return warp.votes[set];
}

inline bool block_barrier(bool in_favour, const void* site) {
  gathered_votes |= in_favour;
  stop(BLOCK_BARRIER, site);
  return block_vote;
}

template <class T>
T shuffle_from(unsigned mask, T value, int source, const void* site) {
  return exchange(mask, value, source >= 0 && source < LANES ? source : own_lane(), site);
}

}  // namespace emulator

// A call site is its line, not its address, which the optimiser may duplicate.
#define SITE reinterpret_cast<const void*>(__LINE__)
#define __syncthreads() void(emulator::block_barrier(false, SITE))
#define __syncthreads_or(in_favour) emulator::block_barrier(in_favour, SITE)
#define __syncwarp() emulator::stop(emulator::WARP_BARRIER, SITE)
#define __ballot_sync(mask, in_favour) emulator::vote(mask, in_favour, SITE)
#define __any_sync(mask, in_favour) (emulator::vote(mask, in_favour, SITE) != 0)
#define __shfl_sync(mask, value, lane) emulator::exchange(mask, value, (lane) & 31, SITE)
#define __shfl_xor_sync(mask, value, bits) \
  emulator::shuffle_from(mask, value, emulator::own_lane() ^ (bits), SITE)
#define __shfl_up_sync(mask, value, distance) \
  emulator::shuffle_from(mask, value, emulator::own_lane() - (distance), SITE)
#define __shfl_down_sync(mask, value, distance) \
  emulator::shuffle_from(mask, value, emulator::own_lane() + (distance), SITE)

// Fibers never run at once, so plain updates are atomic. Only CUDA's own overloads exist.
template <class T>
UNWATCHED T add_and_return_old(T* address, T amount, int line) {
  emulator::note_addition(address, line);
  const T old = *address;
  *address = old + amount;
  return old;
}

#define ATOMIC_ADD(T)                                                     \
  inline T atomicAdd(T* address, T amount, int line = __builtin_LINE()) { \
    return add_and_return_old(address, amount, line);                     \
  }
ATOMIC_ADD(int)
ATOMIC_ADD(double)
ATOMIC_ADD(unsigned)
ATOMIC_ADD(unsigned long long)

UNWATCHED inline unsigned long long atomicMax(unsigned long long* address,
                                              unsigned long long value) {
  const unsigned long long old = *address;
  if (value > old) *address = value;
  return old;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

inline double __longlong_as_double(long long bits) { return emulator::same_bits<double>(bits); }
inline long long __double_as_longlong(double real) { return emulator::same_bits<long long>(real); }

// CuPy compiles with -ftz=true, so whatever is done with a float32 subnormal sees zero.
inline float __uint_as_float(unsigned bits) {
  return emulator::same_bits<float>(bits & 0x7f800000u ? bits : bits & 0x80000000u);
}
