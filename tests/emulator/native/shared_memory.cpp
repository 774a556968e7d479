// The shared memory of the running block.
#include <string.h>

#include <vector>

#include "internal.h"

namespace emulator {

void* dynamic_shared;

namespace {

constexpr size_t DYNAMIC_CAPACITY = 256 << 10;

struct Region {
  char* start;
  size_t size;
};

std::vector<Region> regions;
size_t static_bytes, static_limit;
bool poison;

void add_region(char* start, size_t size) {
  regions.push_back({start, size});
  if (poison) memset(start, POISON, size);
}

}  // namespace

void reset_shared_memory(const Launch& launch) {
  static char* const guard_page = map_guarded(DYNAMIC_CAPACITY) + DYNAMIC_CAPACITY;
  char* start = guard_page - (launch.dynamic_shared_bytes + 15) / 16 * 16;
  dynamic_shared = start;
  static_bytes = 0;
  static_limit = launch.static_shared_limit;
  poison = launch.poison;
  regions.clear();
  add_region(start, launch.dynamic_shared_bytes);
}

void declare_shared(const volatile void* address, size_t size) {
  for (const Region& region : regions)
    if (region.start == address) return;
  static_bytes += size;
  if (static_bytes > static_limit)
    fail("%zu bytes of static shared memory, with room for %zu", static_bytes, static_limit);
  add_region((char*)address, size);
}

bool is_shared(const void* address, size_t size) {
  const char* start = static_cast<const char*>(address);
  for (const Region& region : regions)
    if (region.start <= start && start + size <= region.start + region.size) return true;
  return false;
}

}  // namespace emulator
