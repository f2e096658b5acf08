#pragma once

#include <condition_variable>
#include <map>
#include <thread>

#include "tables/store.h"

namespace precis::sql {

// Works in the background of a process that stays: gives state to new attached files and to whatever else lacks it,
// joins small segments, and deletes garbage.
class Keeper {
 public:
  enum class Compaction : std::uint8_t { Automatic, Manual };

  // `also` runs on the same thread, after each round.
  Keeper(tables::Store& store, Compaction compaction, std::function<void(const tables::Job&)> also = nullptr);

 private:
  void tend(const tables::Job& job);
  void compact(const tables::Job& job);

  tables::Store& store_;
  Compaction compaction_;
  Instant compact_after_{};
  std::map<std::string, Instant> tried_;  // By view and segment, so that one which fails is not tried at each round.
  std::map<std::string, std::string> last_error_;
  std::mutex mutex_;
  std::condition_variable_any stopped_;
  std::jthread thread_;
};

// Joins the table's small segments if that is due. A failure harms no row, so it is only logged, and gives false.
bool try_compaction(tables::Store& store, const std::string& table, const tables::Job& job);

// For a process that is about to end: builds damaged state again, and deletes garbage.
void tidy_up(tables::Store& store, const tables::Job& job);

}  // namespace precis::sql
