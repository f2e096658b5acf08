#include "importer/harvest.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "metrics/declarations.h"
#include "planner/wording.h"

namespace precis::importer {
namespace {

constexpr std::size_t kMostQueries = 100'000;

bool is_utf8(std::string_view text) {
  static const RE2 letters("(?s).*");
  return RE2::FullMatch(text, letters);
}

// As `precis plan` would put it, less the place in a workload that does not exist yet.
std::optional<std::string> fault_of(planner::WorkloadQuery query) {
  if (!is_utf8(query.text) || !is_utf8(query.name)) return "it is not UTF-8";
  if (query.language == planner::Language::Sql) return std::nullopt;
  query.name.clear();
  const auto lowered = attempt([&] { return metrics::lower_declared(query, {}); });
  if (lowered) return std::nullopt;
  return planner::cause_of_refusal(lowered.error());
}

std::string line_of(const planner::WorkloadQuery& query) {
  boost::json::object entry{{"name", query.name},
                            {planner::kLanguageNames.at(std::to_underlying(query.language)), query.text}};
  if (query.every) entry["every"] = format_duration(*query.every);
  if (query.step != 0) {
    entry["range"] = format_duration(query.range);
    entry["step"] = format_duration(query.step);
  }
  return serialize(entry);
}

std::string line_of(const std::string& name, const planner::Source& table) {
  boost::json::object entry;
  if (table.rows > 0) entry["rows"] = static_cast<std::uint64_t>(*table.rows);
  if (!table.time_column.empty()) entry["time_column"] = table.time_column;
  boost::json::object& columns = entry["columns"].emplace_object();
  for (const planner::Column& column : table.columns) columns[column.name].emplace_object()["type"] = column.type;
  return boost::json::serialize(std::string_view(name)) + ": " + serialize(entry);
}

}  // namespace

void Harvest::add(planner::WorkloadQuery query) {
  absl::StripAsciiWhitespace(&query.text);
  const auto key = std::tuple(query.language, query.text, query.range, query.step);
  if (const auto known = places_.find(key); known != places_.end()) {
    std::optional<Millis>& every = queries_[known->second].every;
    if (query.every) every = std::min(*query.every, every.value_or(*query.every));
    ++repeats_;
    return;
  }
  if (const std::optional<std::string> fault = fault_of(query)) return skip(query.name, *fault);
  if (queries_.size() == kMostQueries) fail(ErrorCode::TooLarge, "there are more than 100,000 queries");
  for (const std::string wanted = query.name; !names_.insert(query.name).second;) {
    query.name = fmt::format("{} #{}", wanted, ++name_uses_[wanted] + 1);
  }
  places_.emplace(key, queries_.size());
  queries_.push_back(std::move(query));
}

void Harvest::skip(std::string_view what, std::string_view reason) {
  ++skipped_;
  say(fmt::format("skipped '{}': {}", what.substr(0, 200), reason));
}

void Harvest::note(const std::string& assumption) {
  if (notes_.insert(file_ + assumption).second) say(assumption);
}

void Harvest::say(const std::string& line) const { tell_(planner::one_line(file_ + ": " + line)); }

// One entry a line, so that it can be read, edited and compared.
std::string Harvest::finish() {
  if (queries_.empty()) fail(ErrorCode::InvalidArgument, "there is no query to import");
  tell_(fmt::format("imported {}; skipped {}; merged {}", planner::counted(queries_.size(), "query", "queries"),
                    skipped_, planner::counted(repeats_, "repeat", "repeats")));
  std::vector<std::string> lines;
  for (const planner::WorkloadQuery& query : queries_) lines.push_back(line_of(query));
  std::string text = fmt::format("{{\n  \"queries\": [\n    {}\n  ]", fmt::join(lines, ",\n    "));
  lines.clear();
  for (const auto& [name, table] : facts.sources) lines.push_back(line_of(name, table));
  if (!lines.empty()) text += fmt::format(",\n  \"sources\": {{\n    {}\n  }}", fmt::join(lines, ",\n    "));
  return text + "\n}\n";
}

}  // namespace precis::importer
