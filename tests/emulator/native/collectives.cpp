// Votes and shuffles.
#include "internal.h"

namespace emulator {
namespace {

struct Shuffle {
  unsigned long long sent, received;
  int source_lane;
};

void exchange(unsigned mask, void* const* operands) {
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    Shuffle& own = *static_cast<Shuffle*>(operands[__builtin_ctz(rest)]);
    // Reading a lane outside the mask is allowed, but the value is undefined.
    bool defined = mask >> own.source_lane & 1;
    own.received = defined ? static_cast<Shuffle*>(operands[own.source_lane])->sent : ~0ull;
  }
}

void count_votes(unsigned mask, void* const* operands) {
  unsigned votes = 0;
  for (unsigned rest = mask; rest; rest &= rest - 1)
    votes |= *static_cast<unsigned*>(operands[__builtin_ctz(rest)]);
  for (unsigned rest = mask; rest; rest &= rest - 1)
    *static_cast<unsigned*>(operands[__builtin_ctz(rest)]) = votes;
}

void do_nothing(unsigned, void* const*) {}

}  // namespace

unsigned long long shuffle(unsigned mask, unsigned long long bits, int source_lane) {
  Shuffle operand{bits, 0, source_lane & (WARP_SIZE - 1)};
  rendezvous(mask, exchange, &operand);
  return operand.received;
}

unsigned ballot(unsigned mask, bool predicate) {
  unsigned votes = unsigned(predicate) << lane();
  rendezvous(mask, count_votes, &votes);
  return votes;
}

void synchronize_warp(unsigned mask) { rendezvous(mask, do_nothing, nullptr); }

}  // namespace emulator
