#include "rules/writer.h"

#include <algorithm>
#include <deque>

#include "promql/value.h"
#include "rules/endpoint.h"

namespace precis::rules {
namespace {

constexpr std::size_t kBatchLimit = 2000;
constexpr auto kTimeLimit = std::chrono::seconds(30);
// Enough to find a few bad samples, and few enough for a receiver that refuses them all.
constexpr int kHalvingLimit = 100;

}  // namespace

std::vector<std::optional<Error>> write_all(const Write& write, std::span<const Sample> samples, Counters& counters,
                                            const Cancellation& cancellation) {
  std::deque<std::span<const Sample>> batches;
  for (std::size_t first = 0; first < samples.size(); first += kBatchLimit) {
    batches.push_back(samples.subspan(first, std::min(kBatchLimit, samples.size() - first)));
  }
  std::vector<std::optional<Error>> errors(samples.size());
  const Cancellation limited = cancellation.within(kTimeLimit);
  std::optional<Error> outage;
  for (int halvings = 0; !batches.empty();) {
    const std::span<const Sample> batch = batches.front();
    batches.pop_front();
    const Result<void> written =
        outage ? std::unexpected(*outage) : with_retries([&] { return write(batch, limited); }, limited);
    const bool is_refused = !written && written.error().code == ErrorCode::InvalidArgument;
    if (is_refused && batch.size() > 1 && halvings++ < kHalvingLimit) {
      batches.push_back(batch.first(batch.size() / 2));
      batches.push_back(batch.subspan(batch.size() / 2));
      continue;
    }
    if (written) {
      counters.samples_written += batch.size();
      continue;
    }
    // A stale marker is rightly refused if another rule has taken over its series.
    for (const Sample& sample : batch)
      counters.samples_dropped += is_refused && promql::is_absent(sample.value) ? 0 : 1;
    std::fill_n(errors.begin() + (batch.data() - samples.data()), batch.size(), written.error());
    if (!is_refused) outage = written.error();
  }
  return errors;
}

}  // namespace precis::rules
