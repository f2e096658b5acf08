#include <absl/strings/ascii.h>
#include <absl/time/time.h>
#include <fmt/format.h>
#include <boost/json/parse.hpp>

#include <algorithm>

#include "importer/readers.h"

namespace precis::importer {
namespace {

constexpr std::size_t kMostLoggedQueries = 1'000'000;
// Enough of a query's requests to tell its period and range.
constexpr std::size_t kSampledRequests = 200;

struct Logged {
  std::size_t first_line = 0;
  std::string rule_group{};
  std::vector<Time> arrivals{};
  std::vector<Millis> ranges{};
};

boost::json::value parse_line(const std::string& line) {
  boost::system::error_code ignored;
  return boost::json::parse(line, ignored);
}

std::optional<Time> time_of(Node stamp) {
  absl::Time moment;
  if (!absl::ParseTime(absl::RFC3339_full, stamp.text(), &moment, nullptr)) return std::nullopt;
  return std::clamp(absl::ToUnixMillis(moment), kEarliest, kLatest);
}

Millis median_of(std::vector<Millis> spans) {
  const auto middle = spans.begin() + ((std::ssize(spans) - 1) / 2);
  std::ranges::nth_element(spans, middle);
  return *middle;
}

// The usual gap, in whole seconds. A pause between two visits is not usual, nor are requests that come together.
std::optional<Millis> period_of(std::vector<Time> arrivals) {
  std::ranges::sort(arrivals);
  std::vector<Millis> gaps;
  for (Time last = arrivals.front(); const Time arrival : arrivals) {
    if (arrival - last < kSecond / 2) continue;
    gaps.push_back(arrival - std::exchange(last, arrival));
  }
  if (gaps.empty()) return std::nullopt;
  return (median_of(gaps) + (kSecond / 2)) / kSecond * kSecond;
}

}  // namespace

bool is_query_log(const std::string& first_line) { return bool(Node(parse_line(first_line))["params"]["query"]); }

void read_query_log(const std::string& first_line, std::istream& rest, const Options& options, Harvest& harvest) {
  std::map<std::pair<std::string, Millis>, Logged> seen;
  std::string line = first_line;
  std::size_t number = 0;
  do {
    ++number;
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    const boost::json::value parsed = parse_line(line);
    const Node entry(parsed);
    const Node asked = entry["params"];
    // Prometheus 3 renamed the stamp.
    const std::optional<Time> arrival = time_of(entry[entry["ts"] ? "ts" : "time"]);
    const std::optional<Time> start = time_of(asked["start"]);
    const std::optional<Time> end = time_of(asked["end"]);
    const double step_seconds = asked["step"].number_or(asked["step"].text() == "0" ? 0 : -1);
    if (!asked["query"] || step_seconds < 0 || !arrival || !start || !end || end < start) {
      harvest.skip(fmt::format("line {}", number), "it is not an entry of a query log");
      continue;
    }
    // The log cuts a step to whole seconds.
    const auto logged_step = static_cast<Millis>(step_seconds * kSecond);
    const Millis step = start == end ? 0 : std::max(logged_step, kSecond);
    Logged& logged =
        seen.try_emplace({asked["query"].text(), step}, number, entry["ruleGroup"]["name"].text()).first->second;
    if (seen.size() > kMostLoggedQueries) fail(ErrorCode::TooLarge, "it has more than a million different queries");
    if (logged.arrivals.size() == kSampledRequests) continue;
    logged.arrivals.push_back(*arrival);
    logged.ranges.push_back(*end - *start);
  } while (std::getline(rest, line));

  std::map<std::size_t, planner::WorkloadQuery> in_order;
  for (const auto& [key, logged] : seen) {
    in_order[logged.first_line] = {
        .name = fmt::format("{}line {}", logged.rule_group.empty() ? "" : logged.rule_group + ", ", logged.first_line),
        .text = key.first,
        .every = period_of(logged.arrivals).or_else([&] { return options.every; }),
        .range = median_of(logged.ranges),
        .step = key.second};
  }
  for (auto& [line_number, query] : in_order) harvest.add(std::move(query));
}

}  // namespace precis::importer
