// ldmatrix, mma and rounding to half precision. Layouts and their names follow the PTX ISA manual,
// "Matrix Fragments for mma.m16n8k16 with floating point type" and "for mma.m16n8k8". They agree
// with CUTLASS's SM75_U32x4_LDSM_N, SM75_16x8x8_F32F16F16F32_TN and SM80_16x8x16_F32F16F16F32_TN.
#include <stdint.h>
#include <string.h>

#include "internal.h"
#include "ptx.h"

using namespace emulator;

namespace {

constexpr int M = 16, N = 8;
constexpr unsigned EXPONENT_BITS = 0x7f800000u;

struct MatrixLoad {
  unsigned* fragment;
  const void* row;
};

// Lanes 8 i to 8 i + 7 address the rows of matrix i. Four consecutive lanes receive each row.
void distribute_rows(unsigned, void* const* operands) {
  for (int source = 0; source < WARP_SIZE; source++) {
    int matrix = source / 8, row = source % 8;
    unsigned pairs[4];
    memcpy(pairs, static_cast<MatrixLoad*>(operands[source])->row, sizeof pairs);
    for (int i = 0; i < 4; i++)
      static_cast<MatrixLoad*>(operands[4 * row + i])->fragment[matrix] = pairs[i];
  }
}

float larger(float a, float b) { return a > b ? a : b; }

float power_of_two_in(float x) { return bit_cast<float>(bit_cast<unsigned>(x) & EXPONENT_BITS); }

float round_toward_zero(int value) {
  float nearest = value;
  bool grew = __builtin_abs(int(nearest)) > __builtin_abs(value);
  return bit_cast<float>(bit_cast<unsigned>(nearest) - grew);
}

template <int ROWS, int COLUMNS>
struct HalfMatrix {
  unsigned short bits[ROWS][COLUMNS];
  float value[ROWS][COLUMNS];
  float scale[ROWS][COLUMNS];  // Two to the stored exponent, which is -14 for a subnormal.

  void decode() {
    for (int row = 0; row < ROWS; row++)
      for (int column = 0; column < COLUMNS; column++) {
        float x = value[row][column] = half_to_float(bits[row][column]);
        scale[row][column] = x == 0 ? 0 : larger(power_of_two_in(x), 0x1p-14f);
      }
  }
};

// The manual leaves rounding unspecified. This is a model of the A100, not checked on one: eight
// exact products and the accumulator are aligned to the largest exponent among them and cut to 24
// fractional bits, and their sum is rounded toward zero.
constexpr int PRODUCTS_PER_SUM = 8;

template <int K>
void accumulate(float (&c)[M][N], const HalfMatrix<M, K>& a, const HalfMatrix<K, N>& b, int first) {
  for (int row = 0; row < M; row++)
    for (int column = 0; column < N; column++) {
      float rounded_sum = c[row][column];
      float scale = larger(power_of_two_in(rounded_sum), 0x1p-100f);
      float products[PRODUCTS_PER_SUM];
      for (int i = 0; i < PRODUCTS_PER_SUM; i++) {
        products[i] = a.value[row][first + i] * b.value[first + i][column];
        scale = larger(a.scale[row][first + i] * b.scale[first + i][column], scale);
        rounded_sum += products[i];
      }
      bool finite = __builtin_isfinite(rounded_sum);
      float to_fixed_point = 0x1p24f / scale;
      int sum = finite ? c[row][column] * to_fixed_point : 0;
      for (float product : products) sum += int(finite ? product * to_fixed_point : 0);
      c[row][column] = finite ? round_toward_zero(sum) * (scale * 0x1p-24f) : rounded_sum;
    }
}

template <int K>
struct Fragments {
  float c[4];
  unsigned short a[K / 2], b[K / 4];
};

template <int K>
void multiply_fragments(unsigned, void* const* operands) {
  HalfMatrix<M, K> a;
  HalfMatrix<K, N> b;
  float c[M][N];
  auto element_of_c = [&](int lane, int i) -> float& {
    return c[lane / 4 + (i >= 2) * 8][lane % 4 * 2 + (i & 1)];
  };
  for (int lane = 0; lane < WARP_SIZE; lane++) {
    const Fragments<K>& own = *static_cast<Fragments<K>*>(operands[lane]);
    int group = lane / 4, thread_in_group = lane % 4;
    for (int i = 0; i < K / 2; i++)
      a.bits[group + (i % 4 >= 2) * 8][thread_in_group * 2 + (i & 1) + (i >= 4) * 8] = own.a[i];
    for (int i = 0; i < K / 4; i++)
      b.bits[thread_in_group * 2 + (i & 1) + (i >= 2) * 8][group] = own.b[i];
    for (int i = 0; i < 4; i++) element_of_c(lane, i) = own.c[i];
  }
  a.decode();
  b.decode();
  for (int first = 0; first < K; first += PRODUCTS_PER_SUM) accumulate(c, a, b, first);
  for (int lane = 0; lane < WARP_SIZE; lane++)
    for (int i = 0; i < 4; i++)
      static_cast<Fragments<K>*>(operands[lane])->c[i] = element_of_c(lane, i);
}

template <int K>
void multiply(float (&c)[4], const unsigned (&a)[K / 4], const unsigned (&b)[K / 8]) {
  Fragments<K> operand;
  memcpy(operand.c, c, sizeof c);
  memcpy(operand.a, a, sizeof a);
  memcpy(operand.b, b, sizeof b);
  rendezvous(ALL_LANES, multiply_fragments<K>, &operand);
  memcpy(c, operand.c, sizeof c);
}

}  // namespace

void load_matrices(unsigned (&fragment)[4], const void* shared_row) {
  if (uintptr_t(shared_row) % 16) fail("misaligned ldmatrix row at %p", shared_row);
  if (!is_shared(shared_row, 16)) fail("ldmatrix row outside shared memory");
  MatrixLoad operand{fragment, shared_row};
  rendezvous(ALL_LANES, distribute_rows, &operand);
}

void multiply_accumulate(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
  multiply<8>(c, {a0, a1}, {b});
}

void multiply_accumulate(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  multiply<16>(c, a, {b0, b1});
}

unsigned short float_to_half(float value) {
  if (value != value) return 0x7fff;
  unsigned sign = bit_cast<unsigned>(value) >> 16 & 0x8000;
  float magnitude = __builtin_fabsf(value);
  if (magnitude >= 65520) return sign | 0x7c00;
  // A significand that rounds up to 2048 carries into the exponent, as it should.
  float scale = larger(power_of_two_in(magnitude), 0x1p-14f);
  unsigned significand = __builtin_rintf(magnitude / scale * 1024);
  unsigned exponent = (bit_cast<unsigned>(scale) >> 23) - (127 - 14);
  return sign | ((exponent << 10) + significand);
}
