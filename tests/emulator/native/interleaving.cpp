// Makes blocks that run in turn behave as if they all overlapped.
//
// When a block ends, its plain stores to global memory are taken back, and they land when the grid
// ends. So every block reads before any other writes, which CUDA allows, and an update that should
// have been atomic is lost. Only kernels built for `settings.interleave` report their stores.
#include <string.h>

#include <algorithm>
#include <vector>

#include "internal.h"

namespace emulator {
namespace {

struct Store {
  char* address;
  size_t size;
  char bytes[16];  // The old value while its block runs, and then the new one.
};

std::vector<Store> running, withheld;

void before_store(char* address, size_t size) {
  if (is_on_stack(address) || is_shared(address, size)) return;
  for (size_t done = 0; done < size; done += sizeof(Store::bytes)) {
    Store store{address + done, std::min(size - done, sizeof store.bytes), {}};
    memcpy(store.bytes, store.address, store.size);
    running.push_back(store);
  }
}

}  // namespace

void withhold_stores() {
  for (Store store : running) {
    memcpy(store.bytes, store.address, store.size);
    withheld.push_back(store);
  }
  for (; !running.empty(); running.pop_back())
    memcpy(running.back().address, running.back().bytes, running.back().size);
}

void publish_stores() {
  for (const Store& store : withheld) memcpy(store.address, store.bytes, store.size);
  withheld.clear();
}

// What -fsanitize=kernel-address calls.
extern "C" {
void __asan_store1_noabort(char* address) { before_store(address, 1); }
void __asan_store2_noabort(char* address) { before_store(address, 2); }
void __asan_store4_noabort(char* address) { before_store(address, 4); }
void __asan_store8_noabort(char* address) { before_store(address, 8); }
void __asan_store16_noabort(char* address) { before_store(address, 16); }
void __asan_storeN_noabort(char* address, size_t size) { before_store(address, size); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}
}

}  // namespace emulator
