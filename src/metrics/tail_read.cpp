#include "metrics/tail_read.h"

#include <fmt/format.h>
#include <boost/container_hash/hash.hpp>

#include <algorithm>

#include "planner/costs.h"
#include "promql/printer.h"

namespace precis::metrics {
namespace {

// Where the shared read should begin: each series whose last sample is earlier needs a read of its own.
// Nothing if a plain read of the window is cheaper.
std::optional<Time> cheapest_start(std::vector<Time> last_times, std::size_t unknown, Interval window,
                                   planner::Volume volume) {
  if (last_times.empty()) return std::nullopt;
  const Time newest = std::ranges::max(last_times);
  std::optional<Time> best;
  double best_cost = planner::read_cost(volume, newest - window.from);
  for (Millis lag = volume.interval; newest - lag > window.from; lag *= 2) {
    const auto lagging = std::ranges::count_if(last_times, [&](Time last) { return last < newest - lag; });
    const double cost = planner::tail_read_cost(volume, lag, unknown + static_cast<std::size_t>(lagging));
    if (cost < best_cost) {
      best_cost = cost;
      best = newest - lag;
    }
    if (lagging == 0) break;
  }
  return best;
}

// Also matches series with further labels.
promql::Matchers matchers_for(const promql::Labels& labels, const ServerConfig& config) {
  promql::Matchers matchers;
  for (const auto [name, value] : labels) matchers.push_back({.name = std::string(name), .value = std::string(value)});
  for (const auto& [name, value] : config.external_labels) {
    if (labels.get(name).empty()) matchers.push_back({.name = name, .value = ""});
  }
  return matchers;
}

}  // namespace

void TailReader::list_series(const promql::Matchers& matchers, Interval window, const SeriesTable& table,
                             const Upstream& upstream, const Cancellation& cancellation) {
  http::Form form{{"match[]", promql::print(matchers)}, {"start", std::to_string(floor_div(window.from, kSecond))}};
  if (window.to < kLatest) form.emplace_back("end", std::to_string(ceil_div(window.to, kSecond)));
  const std::string reply = upstream.post("/api/v1/series", form, cancellation);
  const std::size_t hash = boost::hash_value(reply);
  if (hash == listing_hash_ && listed_unknown_.empty()) return;
  listing_hash_.reset();
  listed_.clear();
  listed_unknown_.clear();
  for (promql::Labels& labels : parse_series(reply)) {
    if (const auto slot = table.find(labels)) {
      listed_.push_back(*slot);
    } else {
      listed_unknown_.push_back(std::move(labels));
    }
  }
  listing_hash_ = hash;
}

std::optional<std::vector<Fetched>> TailReader::read(const promql::Matchers& matchers, Interval window,
                                                     const SeriesTable& table, Time read_until, planner::Volume volume,
                                                     RemoteReader& reader, const ServerConfig& config,
                                                     const Cancellation& cancellation) {
  if (config.exports) return std::nullopt;  // There a series may also grow before its last sample.
  const auto last_time = [&](Slot slot) { return std::min(table[slot].data.last_time(), read_until); };
  std::vector<Time> last_times;
  for (const Slot slot : table.order()) {
    if (last_time(slot) >= window.from) last_times.push_back(last_time(slot));
  }
  if (!cheapest_start(last_times, 0, window, volume)) return std::nullopt;
  const Result<void> listed = attempt([&] { list_series(matchers, window, table, reader.upstream(), cancellation); });
  if (!listed) return std::nullopt;
  const auto dormant = std::ranges::count_if(listed_, [&](Slot slot) { return last_time(slot) < window.from; });
  const auto start =
      cheapest_start(last_times, listed_unknown_.size() + static_cast<std::size_t>(dormant), window, volume);
  if (!start) return std::nullopt;

  std::vector<ReadQuery> queries{{matchers, {*start, window.to}}};
  std::vector<Fetched> fetched;
  for (const Slot slot : listed_) {
    if (last_time(slot) < *start) fetched.push_back({slot, table[slot].labels, window});
  }
  for (const promql::Labels& labels : listed_unknown_) fetched.push_back({std::nullopt, labels, window});
  for (const Fetched& straggler : fetched) queries.push_back({matchers_for(straggler.labels, config), window});

  const std::size_t stragglers = fetched.size();
  fetched.reserve(stragglers + last_times.size());
  std::size_t place = 0;
  for (ReadSeries& series : reader.read(queries, config, cancellation)) {
    if (series.query != 0) {
      Fetched& straggler = fetched[series.query - 1];
      if (series.labels == straggler.labels) straggler.chunks = std::move(series.chunks);
    } else if (const auto slot = table.find_next(series.labels, place); slot && last_time(*slot) >= *start) {
      // Any other series here is a straggler, or is newer than the listing and so waits for the next one.
      fetched.push_back({slot, {}, queries.front().span, std::move(series.chunks)});
    }
  }
  // The shared read covers the last sample of each of its series, so none can be missing from it.
  const auto expected = std::ranges::count_if(last_times, [&](Time last) { return last >= *start; });
  if (std::cmp_not_equal(fetched.size() - stragglers, expected)) return std::nullopt;
  return fetched;
}

}  // namespace precis::metrics
