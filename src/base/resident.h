#pragma once

#include <atomic>
#include <cstddef>

namespace precis {

// The process's own pages that are in memory, without those of its code and files. Zero if the system does not say.
std::size_t resident_bytes();

// Lets other threads use the free space in the pages that this one has allocated from. The program's allocator sets it.
inline void (*share_thread_pages)() = [] {};

// Has the program's allocator spend a few megabytes for each thread on speed. Beside an SQL engine's buffers that is
// nothing, so the first statement sets it.
inline std::atomic<bool> allocation_favours_speed = false;

}  // namespace precis
