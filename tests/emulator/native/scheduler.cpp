// Runs a grid one block at a time, with a fiber for each CUDA thread.
//
// Each warp runs as far as it can before the next one starts, and each lane as far as it can before
// the next lane. CUDA allows that schedule, and it is the one most likely to expose a missing
// barrier.
#include <stdarg.h>
#include <stdio.h>

#include <vector>

#include "fiber.h"
#include "internal.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr size_t STACK_BYTES = 256 << 10;

enum class State { RUNNING, AT_COLLECTIVE, AT_BARRIER, EXITED };

struct Thread {
  Fiber fiber;
  State state;
  int barrier_line;
  unsigned mask;
  Collective collective;
  char* stack;
};

// The warp that is running.
struct Warp {
  Thread* threads;
  unsigned lane_order[WARP_SIZE];
  unsigned ready[WARP_SIZE];  // A ring of lanes.
  unsigned first_ready, end_of_ready;
  unsigned waiting;
  void* operands[WARP_SIZE];

  void make_ready(unsigned lane) {
    threads[lane].state = State::RUNNING;
    ready[end_of_ready++ % WARP_SIZE] = lane;
  }
};

const Launch* launch;
unsigned long long random_state;
Thread threads[MAX_THREADS];
Warp warp;
Fiber scheduler;
char fault[512];

// CuPy compiles with -ftz=true. The processor can only flush floats and doubles together, and a
// GPU never flushes doubles. So a kernel that takes doubles runs without flushing.
struct FlushToZero {
#ifdef __x86_64__
  static constexpr unsigned RESULTS = 1 << 15, INPUTS = 1 << 6;
  unsigned saved = _mm_getcsr();
  FlushToZero() {
    const Kernel& kernel = *launch->kernel;
    for (int i = 0; i < kernel.parameter_count; i++)
      if (kernel.parameters[i].kind == 'f' && kernel.parameters[i].size == 8) return;
    _mm_setcsr(saved | RESULTS | INPUTS);
  }
  ~FlushToZero() { _mm_setcsr(saved); }
#endif
};

unsigned random_below(unsigned bound) {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return (random_state >> 32) * bound >> 32;
}

void choose_order(unsigned* order, unsigned count) {
  for (unsigned i = 0; i < count; i++) {
    order[i] = launch->order == REVERSED ? count - 1 - i : i;
    if (launch->order == SHUFFLED) std::swap(order[i], order[random_below(i + 1)]);
  }
}

// Passes control to the warp's next ready lane, or to the scheduler if there is none.
void leave(Fiber& running) {
  Fiber* next = &scheduler;
  if (warp.first_ready != warp.end_of_ready) {
    Thread* thread = warp.threads + warp.ready[warp.first_ready++ % WARP_SIZE];
    threadIdx.x = thread - threads;
    next = &thread->fiber;
  }
  if (next != &running) running.switch_to(*next);
}

void run_thread() {
  launch->kernel->call(launch->arguments);
  Thread& thread = threads[threadIdx.x];
  thread.state = State::EXITED;
  leave(thread.fiber);
}

void prepare_thread(unsigned index) {
  Thread& thread = threads[index];
  if (!thread.stack) thread.stack = map_guarded(STACK_BYTES);
  // Stacks that all began at the same offset in a page would evict each other from the cache.
  size_t stagger = index % 64 * 320;
  thread.fiber.prepare(thread.stack, STACK_BYTES - stagger, run_thread);
  thread.state = State::RUNNING;
  discard_copies(index);
}

// Runs until every lane has exited or reached a barrier.
void run_warp(unsigned first_thread) {
  warp.threads = threads + first_thread;
  warp.first_ready = warp.end_of_ready = warp.waiting = 0;
  for (unsigned lane : warp.lane_order)
    if (first_thread + lane < launch->threads && warp.threads[lane].state != State::EXITED)
      warp.make_ready(lane);
  leave(scheduler);
  if (warp.waiting && !*fault)
    snprintf(fault, sizeof fault,
             "divergent warp collective: lanes %08x of warp %u wait for lanes %08x, some of which "
             "have exited or wait elsewhere",
             warp.waiting, first_thread / WARP_SIZE,
             warp.threads[__builtin_ctz(warp.waiting)].mask);
}

// Returns whether any thread waits at a barrier. Threads that have exited count as arrived.
bool reached_barrier() {
  int line = 0;
  for (unsigned i = 0; i < launch->threads; i++) {
    if (threads[i].state != State::AT_BARRIER) continue;
    if (line && line != threads[i].barrier_line) {
      snprintf(fault, sizeof fault, "divergent __syncthreads: threads wait at lines %d and %d",
               line, threads[i].barrier_line);
      return false;
    }
    line = threads[i].barrier_line;
  }
  return line;
}

void run_block() {
  reset_shared_memory(*launch);
  for (unsigned i = 0; i < launch->threads; i++) prepare_thread(i);
  unsigned warp_count = (launch->threads + WARP_SIZE - 1) / WARP_SIZE;
  unsigned warp_order[MAX_THREADS / WARP_SIZE];
  do {
    choose_order(warp_order, warp_count);
    choose_order(warp.lane_order, WARP_SIZE);
    for (unsigned i = 0; i < warp_count && !*fault; i++) run_warp(warp_order[i] * WARP_SIZE);
  } while (!*fault && reached_barrier());
}

bool all_wait_for(unsigned mask, Collective collective) {
  if ((warp.waiting & mask) != mask) return false;
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    const Thread& thread = warp.threads[__builtin_ctz(rest)];
    if (thread.mask != mask || thread.collective != collective) return false;
  }
  return true;
}

}  // namespace

void fail(const char* format, ...) {
  char reason[400];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  snprintf(fault, sizeof fault, "%s, in thread %u of block (%u, %u)", reason, threadIdx.x,
           blockIdx.x, blockIdx.y);
  threads[threadIdx.x].fiber.switch_to(scheduler);
  __builtin_unreachable();
}

bool is_on_stack(const void* address) {
  return size_t(static_cast<const char*>(address) - threads[threadIdx.x].stack) < STACK_BYTES;
}

void block_barrier(int line) {
  Thread& thread = threads[threadIdx.x];
  thread.state = State::AT_BARRIER;
  thread.barrier_line = line;
  leave(thread.fiber);
}

void rendezvous(unsigned mask, Collective collective, void* operand) {
  if (!(mask >> lane() & 1)) fail("the mask %08x leaves out the calling lane", mask);
  Thread& thread = threads[threadIdx.x];
  thread.state = State::AT_COLLECTIVE;
  thread.mask = mask;
  thread.collective = collective;
  warp.operands[lane()] = operand;
  warp.waiting |= 1u << lane();
  if (all_wait_for(mask, collective)) {
    collective(mask, warp.operands);
    warp.waiting &= ~mask;
    for (unsigned lane : warp.lane_order)
      if (mask >> lane & 1) warp.make_ready(lane);
  }
  leave(thread.fiber);
}

// Returns a description of the first fault, or null. The caller holds a lock.
extern "C" const char* launch_kernel(const Launch* request) {
  launch = request;
  random_state = launch->seed * 0x9e3779b97f4a7c15ull;
  gridDim = launch->grid;
  blockDim = {launch->threads, 1, 1};
  *fault = 0;

  std::vector<unsigned> block_order(size_t(gridDim.x) * gridDim.y * gridDim.z);
  choose_order(block_order.data(), block_order.size());
  SignalTrap trap;
  [[maybe_unused]] FlushToZero flush;
  for (unsigned block : block_order) {
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    run_block();
    withhold_stores();
    if (*fault) break;
  }
  publish_stores();
  return *fault ? fault : nullptr;
}

}  // namespace emulator
