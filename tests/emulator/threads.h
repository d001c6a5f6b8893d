// Runs a grid on one CPU thread: a block at a time, with a fiber for each of its threads.
//
// A fiber runs until it reaches a barrier or a warp's collective call. The lanes of a warp take
// turns in a shuffled order, and a warp runs all the way to the block's next barrier before another
// starts, so a missing barrier shows as a wrong result. Any fault ends the launch with a message.
#pragma once
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#if !defined(__x86_64__)
#include <ucontext.h>
#endif

struct Dimension {
  unsigned x;
};
static Dimension threadIdx, blockIdx, blockDim, gridDim;

// Shared variables are thread-local: that is static storage, and it can be found to be poisoned.
constexpr int MAX_SHARED_BYTES = 256 * 1024;
alignas(16) thread_local unsigned char shared_bytes[MAX_SHARED_BYTES];

namespace emulator {

constexpr int LANES = 32;
constexpr int MAX_BLOCK = 1024;
constexpr int STACK_BYTES = 64 * 1024 + 192;  // not a power of two, to spread stacks over the cache
constexpr int GUARD_BYTES = 4096;
constexpr unsigned char POISON = 0xa5;

#if defined(__x86_64__)
// A context is a stack pointer. `swapcontext` would spend most of the run on system calls.
using Context = void*;

__attribute__((naked, noipa)) static void switch_context(Context* from, Context* to) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov (%rsi), %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

static void make_context(Context* context, char* stack, void (*start)()) {
  constexpr int SAVED_REGISTERS = 6;
  void** return_address = reinterpret_cast<void**>(stack + STACK_BYTES) - 2;
  *return_address = reinterpret_cast<void*>(start);
  *context = return_address - SAVED_REGISTERS;
}
#else
using Context = ucontext_t;

static void switch_context(Context* from, Context* to) { swapcontext(from, to); }

static void make_context(Context* context, char* stack, void (*start)()) {
  getcontext(context);
  context->uc_stack.ss_sp = stack;
  context->uc_stack.ss_size = STACK_BYTES;
  makecontext(context, start, 0);
}
#endif

// Why a thread stopped running. The lanes of a warp must all stop for the same reason.
enum Stop { SHUFFLE, VOTE, WARP_BARRIER, BLOCK_BARRIER, FINISHED };

struct Warp {
  int order[LANES];
  int turn;
  Stop stop;
  const void* site;  // where in the kernel the lanes stopped
  // What the lanes offer in a collective call. Two sets alternate, because the first lane reaches
  // the next call before the last has read this one's.
  uint64_t offers[2][LANES];
  unsigned votes[2];
  int set;
  unsigned barriers;  // that the warp alone has passed
};

static Context scheduler, fibers[MAX_BLOCK];
static Warp warps[MAX_BLOCK / LANES];
static void (*run_kernel)();
static bool gathered_votes, block_vote;
static uint64_t random_state;
static uint64_t meetings = 1;  // counts the times that all the lanes of a warp have stopped
static uint64_t block_barriers;  // counts those passed, and the starts of blocks
static sigjmp_buf abort_launch;
static const char* failure;

[[noreturn]] static void fail(const char* message) {
  failure = message;
  siglongjmp(abort_launch, 1);
}

static unsigned random_below(unsigned limit) {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return (random_state >> 32) * limit >> 32;
}

static void shuffle(int* order, int count) {
  for (int index = 0; index < count; ++index) {
    const int other = random_below(index + 1);
    order[index] = order[other];
    order[other] = index;
  }
}

static Warp& own_warp() { return warps[threadIdx.x / LANES]; }

// Hand over to the warp's next lane. Returns once every lane has stopped here too.
static void stop(Stop reason, const void* site) {
  const unsigned thread = threadIdx.x;
  Warp& warp = own_warp();
  if (warp.turn == 0) {
    warp.stop = reason;
    warp.site = site;
  } else if (warp.stop != reason || warp.site != site) {
    fail("deadlock: the lanes of a warp wait in different places");
  }
  if (++warp.turn == LANES) {
    warp.turn = 0;
    ++meetings;
    warp.barriers += reason == WARP_BARRIER;
    warp.set ^= 1;
    warp.votes[warp.set] = 0;
    if (reason >= BLOCK_BARRIER) return switch_context(&fibers[thread], &scheduler);
  }
  threadIdx.x = thread / LANES * LANES + warp.order[warp.turn];
  switch_context(&fibers[thread], &fibers[threadIdx.x]);
}

static void run_thread() {
  run_kernel();
  stop(FINISHED, nullptr);
}

static void run_block(char* stacks) {
  const int n_warps = blockDim.x / LANES;
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    make_context(&fibers[thread], stacks + thread * STACK_BYTES, run_thread);
  }
  for (int index = 0; index < n_warps; ++index) warps[index] = {};
  gathered_votes = false;
  do {
    ++block_barriers;
    int order[MAX_BLOCK / LANES] = {};
    shuffle(order, n_warps);
    for (int index = 0; index < n_warps; ++index) {
      Warp& warp = warps[order[index]];
      shuffle(warp.order, LANES);
      threadIdx.x = order[index] * LANES + warp.order[0];
      switch_context(&scheduler, &fibers[threadIdx.x]);
    }
    for (int index = 1; index < n_warps; ++index) {
      if (warps[index].stop == warps[0].stop && warps[index].site == warps[0].site) continue;
      fail("deadlock: the warps of a block wait at different barriers");
    }
    block_vote = gathered_votes;
    gathered_votes = false;
  } while (warps[0].stop != FINISHED);
}

struct Span {
  unsigned char* begin;
  unsigned char* end;
};

static Span shared_memory;

// This library's thread-local memory, which holds every shared variable.
static Span find_shared_memory() {
  Span found = {shared_bytes, shared_bytes};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* result) {
        auto* begin = static_cast<unsigned char*>(library->dlpi_tls_data);
        for (int index = 0; begin && index < library->dlpi_phnum; ++index) {
          if (library->dlpi_phdr[index].p_type != PT_TLS) continue;
          const Span span = {begin, begin + library->dlpi_phdr[index].p_memsz};
          const bool is_ours = span.begin <= shared_bytes && shared_bytes < span.end;
          if (is_ours) *static_cast<Span*>(result) = span;
        }
        return 0;
      },
      &found);
  return found;
}

static void poison(unsigned char* begin, unsigned char* end) { memset(begin, POISON, end - begin); }

static void run_grid(unsigned n_shared_bytes) {
  static char* stacks = static_cast<char*>(mmap(nullptr, MAX_BLOCK * STACK_BYTES,
                                                PROT_READ | PROT_WRITE,
                                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  unsigned char* guard = shared_bytes + n_shared_bytes;
  poison(guard, guard + GUARD_BYTES);
  shared_memory = find_shared_memory();

  // Stepping by a large prime visits every block once, in a scattered order.
  const uint64_t first = random_below(gridDim.x);
  const uint64_t step = random_below(2) ? 2147483659ull : 4294967311ull;
  for (uint64_t index = 0; index < gridDim.x; ++index) {
    blockIdx.x = (first + index * step) % gridDim.x;
    poison(shared_memory.begin, guard);
    poison(shared_bytes + MAX_SHARED_BYTES, shared_memory.end);
    run_block(stacks);
  }
  ++block_barriers;
  for (int index = 0; index < GUARD_BYTES; ++index) {
    if (guard[index] != POISON) fail("a write past the end of dynamic shared memory");
  }
}

// Returns null, or what went wrong. Device arrays end at pages that cannot be touched.
static const char* launch(void (*kernel)(), unsigned blocks, unsigned threads,
                          unsigned n_shared_bytes, uint64_t seed) {
  run_kernel = kernel;
  gridDim.x = blocks;
  blockDim.x = threads;
  random_state = seed;
  failure = nullptr;

  struct sigaction on_fault = {}, previous;
  on_fault.sa_handler = [](int) { fail("an illegal memory access"); };
  sigaction(SIGSEGV, &on_fault, &previous);
  if (sigsetjmp(abort_launch, 1) == 0) run_grid(n_shared_bytes);
  sigaction(SIGSEGV, &previous, nullptr);
  return failure;
}

}  // namespace emulator

// The compiler's checks for undefined behaviour call these.
#define ON_UNDEFINED(check, message) \
  extern "C" void __ubsan_handle_##check##_abort(void*, void*, void*) { emulator::fail(message); }
ON_UNDEFINED(add_overflow, "a signed addition overflowed")
ON_UNDEFINED(sub_overflow, "a signed subtraction overflowed")
ON_UNDEFINED(mul_overflow, "a signed multiplication overflowed")
ON_UNDEFINED(divrem_overflow, "an integer division by zero")
ON_UNDEFINED(shift_out_of_bounds, "a shift by too many bits")
extern "C" void __ubsan_handle_negate_overflow_abort(void*, void*) { emulator::fail("overflow"); }
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void*, void*) {
  emulator::fail("a misaligned address");
}
