// Finds races in shared memory, as compute-sanitizer's racecheck does, under -DFIND_RACES.
//
// g++'s thread sanitizer then calls the functions at the end of this file before each plain load
// and store. Two threads race if they touch one byte, at least one of them writes it, and no
// barrier that both passed lies between. Only the latest read and write of a byte are remembered.
#pragma once
#include "threads.h"

#define UNWATCHED __attribute__((no_sanitize("thread")))

#ifdef FIND_RACES
namespace emulator {

struct Access {
  uint64_t block_barriers;
  unsigned warp_barriers;
  unsigned thread;
};

struct History {
  Access read;
  Access write;
};

static History histories[2 * MAX_SHARED_BYTES];  // with room for the static shared variables

UNWATCHED static bool races_with(const Access& earlier, const Access& now) {
  if (earlier.block_barriers != now.block_barriers || earlier.thread == now.thread) return false;
  return earlier.thread / LANES != now.thread / LANES || earlier.warp_barriers == now.warp_barriers;
}

UNWATCHED static void note_access(const void* address, size_t n_bytes, bool writes) {
  const size_t offset = uintptr_t(address) - uintptr_t(shared_memory.begin);
  if (offset >= size_t(shared_memory.end - shared_memory.begin)) return;
  const Access now = {block_barriers, warps[threadIdx.x / LANES].barriers, threadIdx.x};
  for (History* byte = histories + offset; byte < histories + offset + n_bytes; ++byte) {
    const bool is_race = races_with(byte->write, now) || (writes && races_with(byte->read, now));
    if (is_race) fail("a race in shared memory");
    (writes ? byte->write : byte->read) = now;
  }
}

}  // namespace emulator

#define HOOK extern "C" UNWATCHED void
#define ON_ACCESS(n_bytes)                                                           \
  HOOK __tsan_read##n_bytes(void* at) { emulator::note_access(at, n_bytes, false); } \
  HOOK __tsan_write##n_bytes(void* at) { emulator::note_access(at, n_bytes, true); }
ON_ACCESS(1)
ON_ACCESS(2)
ON_ACCESS(4)
ON_ACCESS(8)
ON_ACCESS(16)
HOOK __tsan_read_range(void* at, long n_bytes) { emulator::note_access(at, n_bytes, false); }
HOOK __tsan_write_range(void* at, long n_bytes) { emulator::note_access(at, n_bytes, true); }
HOOK __tsan_init() {}
#endif
