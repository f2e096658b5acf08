// Puts mimalloc behind new and delete for small blocks, where it is fastest. It keeps a page of each size for each
// thread, which for larger sizes comes to megabytes that are mostly free, so those are left to malloc.
#include <malloc.h>
#include <mimalloc.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <new>
#include <thread>

#include "base/size.h"

void* operator new(std::size_t bytes) {
  void* block = bytes <= precis::kLargestSmallBlock ? mi_malloc_small(bytes) : std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept { mi_is_in_heap_region(block) ? mi_free(block) : std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }

namespace {

// Neither allocator gives freed memory back by itself, so an idle server would hold its peak for ever.
[[gnu::constructor]] void start_returning_memory() {
  constexpr long kPageKiB = 64;
  mi_option_set(mi_option_minimal_purge_size, kPageKiB);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  // The thread inherits this mask, and so never takes a signal that the server waits for.
  pthread_sigmask(SIG_BLOCK, &all, &before);
  std::thread([] {
    mi_thread_init();
    for (;;) {
      std::this_thread::sleep_for(std::chrono::seconds(5));
      mi_collect(/*force=*/true);
      malloc_trim(0);
    }
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace
