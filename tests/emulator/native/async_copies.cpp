// cp.async. A real copy lands at any time between its issue and the wait that covers it, so here
// the destination holds poison for that whole interval.
#include <stdint.h>
#include <string.h>

#include <vector>

#include "internal.h"
#include "ptx.h"

using namespace emulator;

namespace {

struct Copy {
  void* destination;
  char bytes[16];
  int group;
};

struct CopyQueue {
  std::vector<Copy> copies;
  int committed_groups;
};

CopyQueue queues[MAX_THREADS];

}  // namespace

void copy_async_16(void* shared_destination, const void* global_source) {
  if ((uintptr_t(shared_destination) | uintptr_t(global_source)) % 16)
    fail("misaligned cp.async from %p to %p", global_source, shared_destination);
  if (!is_shared(shared_destination, 16) || is_shared(global_source, 16))
    fail("cp.async must copy from global to shared memory");
  CopyQueue& queue = queues[threadIdx.x];
  Copy copy{shared_destination, {}, queue.committed_groups};
  memcpy(copy.bytes, global_source, 16);
  queue.copies.push_back(copy);
  memset(shared_destination, POISON, 16);
}

void commit_copies() { queues[threadIdx.x].committed_groups++; }

void emulator::wait_for_copy_groups(int pending) {
  CopyQueue& queue = queues[threadIdx.x];
  auto copy = queue.copies.begin();
  for (; copy != queue.copies.end() && copy->group < queue.committed_groups - pending; ++copy)
    memcpy(copy->destination, copy->bytes, 16);
  queue.copies.erase(queue.copies.begin(), copy);
}

void emulator::discard_copies(int thread) {
  queues[thread].copies.clear();
  queues[thread].committed_groups = 0;
}
