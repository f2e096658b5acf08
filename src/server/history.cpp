#include "server/history.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "server/identity.h"

namespace precis::server {
namespace {

// Its places in a list and a map, and the texts of an outcome, which are cut to the length of a header.
constexpr std::size_t kQueryOverhead = sizeof(History::Query) + 600;
constexpr std::size_t kLongestStep = 64;

std::size_t bytes_of(const http::Form& parameters) {
  std::size_t bytes = 0;
  for (const auto& [name, value] : parameters) bytes += sizeof(http::Form::value_type) + name.size() + value.size();
  return bytes;
}

void count(std::deque<History::Tick>& ticks, const Outcome& outcome, Time now, UpstreamWork work) {
  const Time start = now / History::kTick * History::kTick;
  if (ticks.empty() || ticks.back().start < start) {
    const UpstreamWork before = ticks.empty() ? UpstreamWork() : ticks.back().work;
    ticks.push_back({.start = start, .work_before = before, .work = before});
  }
  while (ticks.front().start <= start - History::kSpan) ticks.pop_front();
  History::Tick& tick = ticks.back();
  History::Total& total = outcome.by_raw_engine ? tick.by_raw_engine : tick.by_precis;
  ++total.count;
  total.milliseconds += outcome.milliseconds;
  tick.work = {std::max(tick.work.queries, work.queries), std::max(tick.work.reads, work.reads)};
}

}  // namespace

// A browser names the page's own origin in a POST and not in a GET, and is the same viewer in both.
http::Headers viewer_of(const http::Request& request) {
  http::Headers identity = identity_of(request.headers);
  identity.remove(kPageTokenHeader);
  const std::string_view origin = identity.get("Origin");
  if (!origin.empty() && (request.headers.get("Sec-Fetch-Site") == "same-origin" ||
                          origin.ends_with("://" + std::string(request.headers.get("Host"))))) {
    identity.remove("Origin");
  }
  return identity;
}

Outcome outcome_of(const http::Response& response, Mode mode, Instant began) {
  const auto told = [&](std::string_view header) { return http::printable(response.headers.get(header)); };
  return {.milliseconds = milliseconds_since(began),
          .is_raw_mode = mode == Mode::Raw,
          .failed = response.status != 200,
          .execution = told(kExecutionHeader),
          .reason = told(kReasonHeader),
          .accuracy = told(kAccuracyHeader)};
}

std::optional<double> History::Timings::median() const {
  const std::size_t held = std::min<std::size_t>(count, kRecentTimes);
  if (held == 0) return std::nullopt;
  std::vector<float> sorted(std::from_range, milliseconds | std::views::take(held));
  std::ranges::sort(sorted);
  return (sorted[(held - 1) / 2] + sorted[held / 2]) / 2;
}

void History::record(const http::Headers& identity, Asked asked, Outcome outcome, Time now, UpstreamWork work) {
  std::string key = identity.lines();
  const std::scoped_lock lock(mutex_);
  if (!ticks_of_all_.empty() && now >= ticks_of_all_.back().start + kTick) forget_idle(now);
  // A request in raw mode is a measurement, and no part of the traffic.
  if (!outcome.is_raw_mode) count(ticks_of_all_, outcome, now, work);
  if (key.size() > kLongestText) return;

  Record& record = record_of(std::move(key), identity);
  record.viewer.asked_at = now;
  Query& query = query_of(record, std::move(asked));
  if (!outcome.failed) (outcome.is_raw_mode ? query.raw : query.usual).add(outcome.milliseconds);
  if (!outcome.is_raw_mode) {
    count(record.ticks, outcome, now, {});
    ++query.requests;
  }
  if (!outcome.is_raw_mode || query.requests == 0) query.last = std::move(outcome);
  make_room();
}

void History::forget(const http::Headers& identity) {
  const std::scoped_lock lock(mutex_);
  if (const auto forgotten = records_.extract(identity.lines())) bytes_ -= forgotten.mapped().bytes;
}

History::Record& History::record_of(std::string key, const http::Headers& identity) {
  if (const auto known = records_.find(key); known != records_.end()) return known->second;
  if (records_.size() == kMostIdentities) {
    const auto idlest =
        std::ranges::min_element(records_, {}, [](const auto& entry) { return entry.second.viewer.asked_at; });
    bytes_ -= idlest->second.bytes;
    records_.erase(idlest);
  }
  Record& record = records_[std::move(key)];
  record.viewer = {++last_id_, identity};
  return record;
}

History::Query& History::query_of(Record& record, Asked asked) {
  const bool is_cut = asked.text.size() + bytes_of(asked.parameters) > kLongestText || asked.step.size() > kLongestStep;
  if (is_cut) asked = {asked.text.substr(0, kLongestText), asked.step.substr(0, kLongestStep)};
  if (const auto known = record.by_text_and_step.find({asked.text, asked.step});
      known != record.by_text_and_step.end()) {
    record.queries.splice(record.queries.begin(), record.queries, known->second);
  } else {
    const Query& added = record.queries.emplace_front(++last_id_, Asked{std::move(asked.text), std::move(asked.step)});
    record.by_text_and_step.emplace(std::pair<std::string_view, std::string_view>(added.asked.text, added.asked.step),
                                    record.queries.begin());
  }
  Query& query = record.queries.front();
  query.is_cut = is_cut;
  query.asked.parameters = std::move(asked.parameters);
  query.asked.is_range = asked.is_range;
  query.asked.takes_gzip = asked.takes_gzip;
  const std::size_t bytes = kQueryOverhead + query.asked.text.capacity() + bytes_of(query.asked.parameters);
  const std::size_t growth = bytes - std::exchange(query.bytes, bytes);
  record.bytes += growth;
  bytes_ += growth;
  return query;
}

void History::forget_idle(Time now) {
  std::erase_if(records_, [&](const auto& entry) {
    const bool is_idle = entry.second.viewer.asked_at <= now - kSpan;
    if (is_idle) bytes_ -= entry.second.bytes;
    return is_idle;
  });
}

void History::make_room() {
  while (bytes_ > bytes_limit_) {
    Record& largest =
        std::ranges::max_element(records_, {}, [](const auto& entry) { return entry.second.bytes; })->second;
    const Query& oldest = largest.queries.back();
    largest.bytes -= oldest.bytes;
    bytes_ -= oldest.bytes;
    largest.by_text_and_step.erase({oldest.asked.text, oldest.asked.step});
    largest.queries.pop_back();
  }
}

History::Report History::report(const http::Headers& identity, Time now) {
  const auto recent = std::views::filter([&](const Tick& tick) { return tick.start > now - kSpan; });
  const std::scoped_lock lock(mutex_);
  forget_idle(now);
  Report report;
  report.ticks_of_all.append_range(ticks_of_all_ | recent);
  if (const auto own = records_.find(identity.lines()); own != records_.end()) {
    report.queries.append_range(own->second.queries);
    report.ticks.append_range(own->second.ticks | recent);
  }
  return report;
}

std::optional<History::Query> History::find(const http::Headers& identity, std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  const auto own = records_.find(identity.lines());
  if (own == records_.end()) return std::nullopt;
  const auto found = std::ranges::find(own->second.queries, id, &Query::id);
  return found != own->second.queries.end() ? std::optional(*found) : std::nullopt;
}

std::vector<History::Viewer> History::viewers(Time now) {
  const std::scoped_lock lock(mutex_);
  forget_idle(now);
  std::vector<Viewer> viewers(std::from_range, records_ | std::views::values | std::views::transform(&Record::viewer));
  std::ranges::sort(viewers, std::greater(), &Viewer::asked_at);
  return viewers;
}

}  // namespace precis::server
