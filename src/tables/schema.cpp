#include "tables/schema.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>
#include <re2/re2.h>
#include <xxhash.h>

#include <algorithm>
#include <random>

#include "tables/sql_text.h"

namespace precis::tables {

bool View::has_sketch() const {
  return std::ranges::any_of(states, [](const StateColumn& column) { return column.sketch.has_value(); });
}

bool Table::fits(const View& view) const {
  return std::ranges::all_of(view.inputs,
                             [&](const Column& input) { return std::ranges::contains(schema.columns, input); });
}

bool Table::may_have(const Segment& segment, const std::string& time_column, Interval times) const {
  const auto extent = segment.extents.find(time_column);
  if (extent == segment.extents.end() || std::ranges::contains(schema.partitions, time_column)) return true;
  // For rounding. An attached file may also lack the time zone that the table's column has.
  const double doubt = schema.attached() ? kMicrosPerDay : 1000;
  return extent->second.least - doubt <= static_cast<double>(times.to) &&
         extent->second.greatest + doubt >= static_cast<double>(times.from);
}

bool Table::needs_state(const View& view, const Segment& segment) const {
  if (view.reach == 0 || !view.time_key) return true;
  return may_have(segment, view.keys[*view.time_key].bucket->column.name,
                  {(1000 * wall_time()) - view.reach, kEver.to});
}

TablePtr Snapshot::find(std::string_view name) const {
  const auto found = tables.find(absl::AsciiStrToLower(name));
  return found == tables.end() ? nullptr : found->second;
}

TablePtr Snapshot::table(std::string_view name) const {
  TablePtr found = find(name);
  if (!found) fail(ErrorCode::InvalidArgument, "there is no table " + quoted_name(name));
  return found;
}

TablePtr Snapshot::table_with_view(std::string_view view_name) const {
  for (const auto& [key, table] : tables) {
    if (std::ranges::any_of(table->views, [&](const View& view) { return same_name(view.name, view_name); })) {
      return table;
    }
  }
  return nullptr;
}

bool same_name(std::string_view one, std::string_view other) { return absl::EqualsIgnoreCase(one, other); }

void check_name(std::string_view name) {
  constexpr std::size_t kLongest = 1000;
  static const RE2 printable(R"([^\p{Cc}\p{Cs}]+)");
  if (name.size() > kLongest || !RE2::FullMatch(name, printable)) {
    fail(ErrorCode::InvalidArgument,
         fmt::format("a name has 1 to {} bytes of UTF-8, and no control characters", kLongest));
  }
}

std::string fingerprint_of(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string random_id() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}{:08x}", device(), device(), device());
}

}  // namespace precis::tables
