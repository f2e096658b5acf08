#pragma once

#include "metrics/profile.h"
#include "metrics/signals.h"

// What sets VictoriaMetrics apart from Prometheus, outside its language.
namespace precis::metrics {

// It reads smaller numbers as years.
inline constexpr Time kEarliestPlainTime = 1'000'000'000 * kSecond;

struct VictoriaPage {
  std::optional<VictoriaFlags> flags{};  // Unset unless the page is of a VictoriaMetrics that answers queries.
  // Unset unless it also takes the writes, and resets its cache after a late one. A reset counts as a delete.
  std::optional<Signals> signals{};
};

VictoriaPage parse_victoria_page(std::string_view page);

// The steps of its answer to a range query. Fails for a range that it would not cache itself.
Times victoria_steps(Times asked, const Profile& profile);

// The times at which the engine gives its answer. Fails where raw samples cannot give it.
Times victoria_evaluation(const QueryRequest& request, const Profile& profile);

}  // namespace precis::metrics
