#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "rules/surroundings.h"

namespace precis::rules {

// Writes one group's samples, in their order. Those that do not reach the receiver wait for the next write, as far as
// the memory limit allows.
class Writer {
 public:
  // For each sample, why it is not in, if it is not. InvalidArgument says that the receiver has refused it for good.
  using Errors = std::vector<std::optional<Error>>;

  Errors write(std::span<const Sample> samples, Surroundings& surroundings, const Cancellation& cancellation);
  // Drops the waiting samples of earlier times.
  void give_up_before(Time time, Counters& counters);

 private:
  struct Waiting {
    Samples samples;  // Never empty, and all of one time.
    std::shared_ptr<void> memory;
  };

  // Says what keeps samples waiting, if anything does.
  std::optional<Error> catch_up(Surroundings& surroundings, const Cancellation& cancellation);
  void keep(Samples samples, Counters& counters);

  std::deque<Waiting> backlog_;
};

}  // namespace precis::rules
