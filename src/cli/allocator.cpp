// Puts mimalloc behind new and delete for small blocks, where it is fastest, and for huge ones, which it gives back
// whole. For the sizes between, its page of each size for each thread comes to megabytes that are mostly free.
#include <malloc.h>
#include <mimalloc.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <new>
#include <thread>

#include "base/resident.h"
#include "base/size.h"

void* operator new(std::size_t bytes) {
  constexpr std::size_t kLargestInSharedPage = 512 << 10;
  const bool is_between = bytes > precis::kLargestSmallBlock && bytes <= kLargestInSharedPage;
  const bool saves_memory = is_between && !precis::allocation_favours_speed.load(std::memory_order_relaxed);
  void* block = saves_memory ? std::malloc(bytes) : mi_malloc(bytes);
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
  // Each arena of malloc's keeps some free memory that no trim returns. It would make eight for each core.
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  mallopt(M_ARENA_MAX, cores);  // NOLINT(concurrency-mt-unsafe): there is one thread yet.
  precis::release_thread_pages = [] { mi_collect(/*force=*/false); };
  // A thread that ended with no new heap would have its old one freed a second time.
  precis::share_thread_pages = [] {
    mi_thread_done();
    mi_thread_init();
  };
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
