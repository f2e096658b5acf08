#pragma once

#include <absl/functional/function_ref.h>
#include <boost/unordered/unordered_flat_map.hpp>

#include <functional>

#include "metrics/series_store.h"

namespace precis::metrics {

// Something that could go to free memory. What has the least worth goes first.
struct Evictable {
  double worth;
  std::function<void()> evict;
};

// What a byte saves for each second that it is held, taking the time since its last use for the time to its next.
double worth(double rebuild_cost_per_byte, Instant used_at);

// Panes and kept steps, by what they hold and whose samples they come from. Safe to call from many threads.
class DerivedStore {
 public:
  struct Entry {
    std::string name;
    std::uint64_t profile_epoch = 0;  // Zero for state that is the same in every dialect.
    std::shared_ptr<Derived> state;
    std::vector<std::weak_ptr<SeriesStore>> sources;
  };

  using Make = absl::FunctionRef<std::shared_ptr<Derived>()>;
  // State that `make` gives the first time, and that hears of changes to these sources from then on.
  std::shared_ptr<Derived> find_or_make(std::string name, std::uint64_t profile_epoch,
                                        std::span<const std::shared_ptr<SeriesStore>> sources, Make make);
  std::vector<Entry> entries();
  void clear();

  // Drops what has lost a source or has not been used for this long. Says whether anything is left.
  bool sweep(Clock::duration patience);
  void list_evictable(std::vector<Evictable>& list);

 private:
  std::mutex mutex_;
  boost::unordered_flat_map<std::string, Entry> entries_;
};

}  // namespace precis::metrics
