// Three ways for a block to count entries into `stored`, the histograms of `n_slots` features in
// global memory. All its threads call `clear`, `count` (any number of times) and `flush`, with
// barriers between them.
#pragma once
#include "forest/histogram.cuh"

constexpr int MAX_COUNTING_THREADS = 1024;

// Straight into global memory, for histograms that outgrow shared memory.
struct SpilledCounter {
  u8* shared;  // unused
  int n_slots;
  Sum* stored;

  DEVICE void clear(const Problem&) const {}

  DEVICE void count(const Problem& problem, const Entry* entries, int n_entries,
                    const int* features) const {
    fill<Memory::GLOBAL>(problem, entries, n_entries, features, n_slots, stored);
  }

  DEVICE void flush(const Problem&) const {}
};

// Through a table in shared memory that is laid out as `stored` is. The bank that a lane adds to
// depends on its bin, so the lanes of a warp meet in banks at random.
struct CompactCounter {
  u8* shared;
  int n_slots;
  Sum* stored;

  DEVICE Sum* table() const { return reinterpret_cast<Sum*>(shared); }

  DEVICE void clear(const Problem& problem) const {
    const int n_sums = n_slots * histogram_size(problem);
    for (int index = threadIdx.x; index < n_sums; index += blockDim.x) table()[index] = 0;
  }

  DEVICE void count(const Problem& problem, const Entry* entries, int n_entries,
                    const int* features) const {
    fill<Memory::SHARED>(problem, entries, n_entries, features, n_slots, table());
  }

  DEVICE void flush(const Problem& problem) const {
    const int n_sums = n_slots * histogram_size(problem);
    for (int index = threadIdx.x; index < n_sums; index += blockDim.x) {
      if (table()[index] != 0) add_global(stored + index, table()[index]);
    }
  }
};

// Through a table of 32-bit words, (planes, plane_size, words of a sum, lanes). A lane adds only to
// its own column, which is one bank, so no additions conflict.
//
// Lane l counts feature l % n_slots. With 16 features or fewer, a warp takes several entries at
// once, and a feature has a column for each.
struct BankedCounter {
  u8* shared;
  int n_slots;
  Sum* stored;

  static constexpr int WORDS_PER_SUM = sizeof(Sum) / sizeof(u32);
  static constexpr int SUMS_PER_SECTOR = 32 / sizeof(Sum);

  // A sum's low word. Any high word is a row of lanes further on.
  DEVICE u32* words_of(int place, int lane) const {
    return reinterpret_cast<u32*>(shared) + place * WORDS_PER_SUM * WARP_SIZE + lane;
  }

  DEVICE int teams_in_warp() const { return WARP_SIZE / n_slots; }

  DEVICE void clear(const Problem& problem) const {
    const int n_words = histogram_size(problem) * WORDS_PER_SUM * WARP_SIZE;
    for (int word = threadIdx.x; word < n_words; word += blockDim.x) words_of(0, 0)[word] = 0;
  }

  DEVICE void count(const Problem& problem, const Entry* entries, int n_entries,
                    const int* features) const {
    if (lane_index() >= teams_in_warp() * n_slots) return;  // the lanes left over
    const int feature = features[lane_index() % n_slots];
    const int team = warp_index() * teams_in_warp() + lane_index() / n_slots;
    const int n_teams = warps_in_block() * teams_in_warp();
    const auto add = [&](int plane, int bin, Sum amount) {
      u32* low = words_of(plane * problem.plane_size + bin, lane_index());
      if (WORDS_PER_SUM == 1) atomicAdd(low, u32(amount));
      if (WORDS_PER_SUM == 2) add_in_halves(low, low + WARP_SIZE, amount);
    };
    count_strided(problem, entries, n_entries, feature, team, n_teams, add);
  }

  // Neighbouring threads take one column's sums for a 32-byte sector of `stored`. Longer runs would
  // queue for one bank, and shorter ones would waste most of each sector.
  DEVICE void flush(const Problem& problem) const {
    const int size = histogram_size(problem);
    const int n_jobs = groups_of(size, SUMS_PER_SECTOR) * SUMS_PER_SECTOR * WARP_SIZE;
    for (int job = threadIdx.x; job < n_jobs; job += blockDim.x) {
      const int lane = job / SUMS_PER_SECTOR % WARP_SIZE;
      const int sector = job / SUMS_PER_SECTOR / WARP_SIZE;
      const int place = sector * SUMS_PER_SECTOR + job % SUMS_PER_SECTOR;
      if (place >= size) continue;
      const u32* low = words_of(place, lane);
      const u64 high = WORDS_PER_SUM == 2 ? low[WARP_SIZE] : 0;
      const Sum sum = Sum(high << 32 | *low);
      if (sum != 0) add_global(stored + lane % n_slots * size + place, sum);
    }
  }
};
