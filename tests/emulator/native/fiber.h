// Cooperative threads, each with its own stack.
#pragma once

#include <stddef.h>

#if defined(__x86_64__) && !defined(EMULATOR_UCONTEXT)

// swapcontext makes a system call to save the signal mask, which would dominate the running time.
// This saves only the registers that a called function must preserve.
extern "C" __attribute__((visibility("hidden"))) void swap_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
swap_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

class Fiber {
 public:
  // `entry` must never return.
  void prepare(char* stack, size_t size, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + size);
    top[-1] = nullptr;  // Where a call would have left entry's return address.
    top[-2] = reinterpret_cast<void*>(entry);
    stack_pointer = top - 2 - SAVED_REGISTERS;
  }
  void switch_to(Fiber& next) { swap_stacks(&stack_pointer, next.stack_pointer); }

 private:
  static constexpr int SAVED_REGISTERS = 6;
  void* stack_pointer;
};

#else

#include <ucontext.h>

class Fiber {
 public:
  void prepare(char* stack, size_t size, void (*entry)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = size;
    context.uc_link = nullptr;
    makecontext(&context, entry, 0);
  }
  void switch_to(Fiber& next) { swapcontext(&context, &next.context); }

 private:
  ucontext_t context;
};

#endif
