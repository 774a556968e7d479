// What the files of the runtime library know of each other.
#pragma once

#include "runtime.h"

namespace emulator {

constexpr int MAX_THREADS = 1024;

enum Order : int { SHUFFLED, FORWARD, REVERSED };

// Mirrored in library.py.
struct Launch {
  const Kernel* kernel;
  const unsigned long long* arguments;
  uint3 grid;
  unsigned threads;
  unsigned dynamic_shared_bytes;
  unsigned static_shared_limit;
  Order order;
  unsigned seed;
  int poison;
};

// Returns writable memory between two pages that fault. `size` is a multiple of the page size.
char* map_guarded(size_t size);

void reset_shared_memory(const Launch& launch);
bool is_shared(const void* address, size_t size);

void discard_copies(int thread);

bool is_on_stack(const void* address);

// After a block, and after the grid.
void withhold_stores();
void publish_stores();

// While it lives, a signal raised by this operating-system thread becomes a call to fail().
struct SignalTrap {
  SignalTrap();
  ~SignalTrap();
};

}  // namespace emulator
