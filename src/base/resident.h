#pragma once

#include <atomic>
#include <cstddef>

namespace precis {

// The process's own pages that are in memory, without those of its code and files. Zero if the system does not say.
std::size_t resident_bytes();

// The program's allocator sets these two. The first gives back this thread's pages that have become empty.
inline void (*release_thread_pages)() = [] {};
// Also lets other threads use the free space in the rest, which takes longer.
inline void (*share_thread_pages)() = [] {};

// Has the program's allocator spend a few megabytes for each thread on speed. Beside an SQL engine's buffers that is
// nothing, so the first statement sets it.
inline std::atomic<bool> allocation_favours_speed = false;

}  // namespace precis
