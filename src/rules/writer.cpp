#include "rules/writer.h"

#include <algorithm>

#include "promql/memory_budget.h"
#include "promql/value.h"
#include "rules/endpoint.h"

namespace precis::rules {
namespace {

constexpr std::size_t kBatchLimit = 2000;
constexpr auto kTimeLimit = std::chrono::seconds(30);
// Enough to find a few bad samples, and few enough for a receiver that refuses them all.
constexpr int kHalvingLimit = 100;

bool is_outage(const std::optional<Error>& error) { return error && error->code != ErrorCode::InvalidArgument; }

// A receiver refuses a whole batch for one sample, so a refused batch is halved until the others are in.
Writer::Errors write_in_batches(std::span<const Sample> samples, Surroundings& around,
                                const Cancellation& cancellation) {
  std::deque<std::span<const Sample>> batches;
  for (std::size_t first = 0; first < samples.size(); first += kBatchLimit) {
    batches.push_back(samples.subspan(first, std::min(kBatchLimit, samples.size() - first)));
  }
  Writer::Errors errors(samples.size());
  std::optional<Error> outage;
  for (int halvings = 0; !batches.empty();) {
    const std::span<const Sample> batch = batches.front();
    batches.pop_front();
    const Result<void> written = outage ? std::unexpected(*outage)
                                        : with_retries([&] { return around.write(batch, cancellation); }, cancellation);
    if (written) {
      around.counters.samples_written += batch.size();
      continue;
    }
    if (is_outage(written.error())) {
      outage = written.error();
    } else if (batch.size() > 1 && halvings++ < kHalvingLimit) {
      batches.push_back(batch.first(batch.size() / 2));
      batches.push_back(batch.subspan(batch.size() / 2));
      continue;
    } else {
      // A stale marker is rightly refused if another rule has taken over its series.
      for (const Sample& sample : batch) around.counters.samples_dropped += promql::is_absent(sample.value) ? 0 : 1;
    }
    std::fill_n(errors.begin() + (batch.data() - samples.data()), batch.size(), written.error());
  }
  return errors;
}

Samples undelivered(std::span<const Sample> samples, const Writer::Errors& errors) {
  Samples left;
  for (std::size_t index = 0; index < samples.size(); ++index) {
    if (is_outage(errors[index])) left.push_back(samples[index]);
  }
  return left;
}

}  // namespace

Writer::Errors Writer::write(std::span<const Sample> samples, Surroundings& surroundings,
                             const Cancellation& cancellation) {
  const Cancellation limited = cancellation.within(kTimeLimit);
  // Once a series has a later sample, the receiver would refuse those that wait.
  const std::optional<Error> outage = catch_up(surroundings, limited);
  Errors errors = outage ? Errors(samples.size(), outage) : write_in_batches(samples, surroundings, limited);
  keep(undelivered(samples, errors), surroundings.counters);
  return errors;
}

std::optional<Error> Writer::catch_up(Surroundings& surroundings, const Cancellation& cancellation) {
  for (; !backlog_.empty(); backlog_.pop_front()) {
    Samples& samples = backlog_.front().samples;
    const Errors errors = write_in_batches(samples, surroundings, cancellation);
    samples = undelivered(samples, errors);
    if (!samples.empty()) return *std::ranges::find_if(errors, is_outage);
  }
  return std::nullopt;
}

void Writer::keep(Samples samples, Counters& counters) {
  if (samples.empty()) return;
  std::size_t bytes = samples.capacity() * sizeof(Sample);
  for (const Sample& sample : samples) bytes += sample.labels.bytes().size();
  if (std::shared_ptr<void> memory = promql::MemoryBudget::hold(bytes)) {
    backlog_.push_back({std::move(samples), std::move(memory)});
  } else {
    counters.samples_dropped += samples.size();
  }
}

void Writer::give_up_before(Time time, Counters& counters) {
  for (; !backlog_.empty() && backlog_.front().samples.front().time < time; backlog_.pop_front()) {
    counters.samples_dropped += backlog_.front().samples.size();
  }
}

}  // namespace precis::rules
