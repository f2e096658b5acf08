// Makes mimalloc the allocator behind new and delete.
#include <mimalloc-new-delete.h>

#include <chrono>
#include <csignal>
#include <thread>

namespace {

// mimalloc gives freed memory back only while it allocates, so an idle server would hold its peak for ever.
[[gnu::constructor]] void start_returning_memory() {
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
    }
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace
