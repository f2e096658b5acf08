#pragma once

#include <optional>
#include <vector>

#include "rules/counters.h"
#include "rules/ends.h"

namespace precis::rules {

// Writes in batches, with a few retries and within a time limit. A receiver refuses a whole batch for one sample, so a
// refused batch is halved until the others are in. Returns for each sample why it is not, if it is not.
std::vector<std::optional<Error>> write_all(const Write& write, std::span<const Sample> samples, Counters& counters,
                                            const Cancellation& cancellation);

}  // namespace precis::rules
