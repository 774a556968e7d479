// Turns crashes and the compiler's undefined-behaviour checks into calls to fail(), so that a
// faulty kernel fails one test instead of ending the process.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

namespace emulator {
namespace {

constexpr int SIGNALS[] = {SIGSEGV, SIGFPE};
struct sigaction previous_actions[NSIG];
pthread_t launching_thread;

void on_signal(int number, siginfo_t* details, void*) {
  if (!pthread_equal(pthread_self(), launching_thread)) {
    // Not a kernel's fault. The instruction runs again and reaches the previous handler.
    sigaction(number, &previous_actions[number], nullptr);
    return;
  }
  if (number == SIGFPE) fail("integer division by zero");
  fail("illegal memory access at %p", details->si_addr);
}

}  // namespace

SignalTrap::SignalTrap() {
  launching_thread = pthread_self();
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_NODEFER;  // The handler never returns to unblock the signal.
  for (int number : SIGNALS) sigaction(number, &action, &previous_actions[number]);
}

SignalTrap::~SignalTrap() {
  for (int number : SIGNALS) sigaction(number, &previous_actions[number], nullptr);
}

char* map_guarded(size_t size) {
  size_t page = sysconf(_SC_PAGESIZE);
  char* mapping = (char*)mmap(nullptr, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapping == MAP_FAILED || mprotect(mapping + page, size, PROT_READ | PROT_WRITE)) {
    perror("CUDA emulator");
    abort();
  }
  return mapping + page;
}

// Code built with -fsanitize calls these in place of libubsan's. Each report starts with this.
struct SourceLocation {
  const char* file;
  unsigned line, column;
};

extern "C" void __ubsan_handle_type_mismatch_v1_abort(void* report, void* address) {
  fail("misaligned access to %p at line %u", address, static_cast<SourceLocation*>(report)->line);
}

extern "C" void __ubsan_handle_out_of_bounds_abort(void* report, void*) {
  fail("array index out of bounds at line %u", static_cast<SourceLocation*>(report)->line);
}

// A GPU clamps the count and a processor wraps it, so the two would silently disagree.
extern "C" void __ubsan_handle_shift_out_of_bounds_abort(void* report, void*, void*) {
  fail("shift count out of range at line %u", static_cast<SourceLocation*>(report)->line);
}

}  // namespace emulator
