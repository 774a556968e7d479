// What compiled kernels and the emulator's runtime library know of each other.
// It includes no system header: kernels then compile quickly, and cannot use what NVRTC lacks.
#pragma once

typedef __SIZE_TYPE__ size_t;

struct uint3 {
  unsigned x, y, z;
};
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int WARP_SIZE = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int POISON = 0xff;  // Repeated, this byte is a NaN in every floating-point format.

inline int lane() { return threadIdx.x % WARP_SIZE; }

template <class To, class From>
inline To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  __builtin_memcpy(&result, &value, sizeof result);
  return result;
}

// Abandons the launch. Python raises the message at the next wait.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

void block_barrier(int line);

// Waits until every lane in `mask` has arrived with the same mask and collective. The collective
// then runs once for all of them, on their operands indexed by lane.
using Collective = void (*)(unsigned mask, void* const* operands);
void rendezvous(unsigned mask, Collective collective, void* operand);

unsigned ballot(unsigned mask, bool predicate);
void synchronize_warp(unsigned mask);
unsigned long long shuffle(unsigned mask, unsigned long long bits, int source_lane);

extern void* dynamic_shared;
// Poisons a __shared__ variable when the first thread of a block reaches its declaration.
void declare_shared(const volatile void* address, size_t size);

void wait_for_copy_groups(int pending);

struct Parameter {
  int is_pointer;
  int kind;  // NumPy's dtype.kind of the value or pointee, or 'V' for a struct.
  int size;  // 0 for a pointee that stands for any type.
};

// Mirrored in library.py.
struct Kernel {
  void (*call)(const unsigned long long* arguments);  // One 8-byte slot for each argument.
  const Parameter* parameters;
  int parameter_count;
  int max_threads;
};

}  // namespace emulator
