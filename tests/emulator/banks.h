// Counts the bank conflicts of atomic additions to dynamic shared memory.
//
// Shared memory has 32 banks of 4-byte words, and a bank serves one lane of a warp at a time. Lanes
// run here one after another, so each lane's nth addition on one line of source, since the warp
// last met, is taken to be the same instruction.
#pragma once
#include "threads.h"

namespace emulator {

constexpr int BANKS = 32;
constexpr int WATCHED_LINES = 8;
constexpr int WATCHED_ADDITIONS = 4096;  // by one lane on one line; later ones are not counted

struct Line {
  int number;
  uint64_t meeting;  // the one since which the rest was gathered
  int by_lane[LANES];
  int n_instructions;
  unsigned banks_used[WATCHED_ADDITIONS];
};

static Line lines[WATCHED_LINES];
static uint64_t bank_conflicts;

inline Line* watched_line(int number) {
  for (Line& line : lines) {
    if (line.meeting != meetings) {
      line.number = number;
      line.meeting = meetings;
      line.n_instructions = 0;
      memset(line.by_lane, 0, sizeof(line.by_lane));
    }
    if (line.number == number) return &line;
  }
  return nullptr;
}

inline void note_addition(const void* address, int line_number) {
  const uintptr_t offset = uintptr_t(address) - uintptr_t(shared_bytes);
  Line* line = offset < MAX_SHARED_BYTES ? watched_line(line_number) : nullptr;
  if (!line) return;
  const int instruction = line->by_lane[threadIdx.x % LANES]++;
  if (instruction >= WATCHED_ADDITIONS) return;
  if (instruction == line->n_instructions) line->banks_used[line->n_instructions++] = 0;
  const unsigned bank = 1u << offset / 4 % BANKS;
  bank_conflicts += (line->banks_used[instruction] & bank) != 0;
  line->banks_used[instruction] |= bank;
}

}  // namespace emulator

// The conflicts since the last call.
extern "C" __attribute__((visibility("default"))) uint64_t take_bank_conflicts() {
  const uint64_t counted = emulator::bank_conflicts;
  emulator::bank_conflicts = 0;
  return counted;
}
