// Replaces the kernels' inline PTX with what the PTX ISA manual says each instruction does.
#pragma once

#include "runtime.h"

// cvt.f32.f16
inline float half_to_float(unsigned short bits) {
  using emulator::bit_cast;
  unsigned magnitude = bits & 0x7fffu;
  unsigned subnormal = bit_cast<unsigned>(int(magnitude) * 0x1p-24f);
  unsigned normal = (magnitude << 13) + ((127 - 15) << 23);
  unsigned non_finite = (magnitude << 13) | 0x7f800000u;
  unsigned result = magnitude < 0x400 ? subnormal : magnitude < 0x7c00 ? normal : non_finite;
  return bit_cast<float>(result | (bits & 0x8000u) << 16);
}

// cvt.rn.f16.f32
unsigned short float_to_half(float value);

// cp.async.cg.shared.global of 16 bytes, cp.async.commit_group and cp.async.wait_group
void copy_async_16(void* shared_destination, const void* global_source);
void commit_copies();
template <int PENDING>
inline void wait_for_copies() {
  emulator::wait_for_copy_groups(PENDING);
}

// ldmatrix.sync.aligned.m8n8.x4.shared.b16
void load_matrices(unsigned (&fragment)[4], const void* shared_row);

// mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
void multiply_accumulate(float (&c)[4], unsigned a0, unsigned a1, unsigned b);

// mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
void multiply_accumulate(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);
