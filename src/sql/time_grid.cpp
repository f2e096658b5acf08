#include "sql/time_grid.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "tables/sql_text.h"

namespace precis::sql {
namespace {

using Kind = Scalar::Kind;
using tables::kEver;
using tables::kMicrosPerDay;

constexpr std::int64_t kMicrosPerSecond = 1'000'000;
constexpr Grid kSeconds{kMicrosPerSecond};
constexpr Grid kMinutes{60 * kMicrosPerSecond};
constexpr Grid kHours{3600 * kMicrosPerSecond};
constexpr Grid kDays{kMicrosPerDay};
constexpr Grid kWeeks{7 * kMicrosPerDay, 4 * kMicrosPerDay};
constexpr Grid kMonths{1, 0, true};
constexpr Grid kYears{12, 0, true};
// Where time_bucket starts: the first Monday of 2000, and its January.
constexpr std::int64_t kBucketOrigin = 10'959 * kMicrosPerDay;
constexpr std::int64_t kBucketOriginMonth = 2000 * 12;

struct Unit {
  std::string_view names;  // As a function, or in date_part and date_trunc.
  Grid grid;
  bool truncates;
};
constexpr std::array kUnits{
    Unit{"millisecond milliseconds ms msec", {1000}, true},
    Unit{"second seconds s sec secs", kSeconds, true},
    Unit{"minute minutes m min mins", kMinutes, true},
    Unit{"hour hours h hr hrs", kHours, true},
    Unit{"day days d dayofmonth", kDays, true},
    Unit{"dow dayofweek weekday isodow doy dayofyear dayname", kDays, false},
    Unit{"week weeks w weekofyear", kWeeks, true},
    Unit{"yearweek isoyear", kWeeks, false},
    Unit{"month months mon mons", kMonths, true},
    Unit{"monthname last_day", kMonths, false},
    Unit{"quarter quarters", {3, 0, true}, true},
    Unit{"year years y yr yrs", kYears, true},
    Unit{"decade century millennium era", kYears, false},
};

const Unit* unit_named(const std::string& name) {
  const std::string lower = absl::AsciiStrToLower(name);
  const auto* found = std::ranges::find_if(kUnits, [&](const Unit& unit) {
    return std::ranges::contains(std::vector<std::string_view>(absl::StrSplit(unit.names, ' ')), lower);
  });
  return found == kUnits.end() ? nullptr : found;
}

std::optional<Grid> grid_of_format(std::string_view format) {
  Grid finest = kYears;
  for (std::size_t place = format.find('%'); place != std::string_view::npos; place = format.find('%', place + 1)) {
    place = format.find_first_not_of('-', place + 1);
    if (place == std::string_view::npos) return std::nullopt;
    const auto among = [&](std::string_view letters) { return letters.contains(format[place]); };
    if (!among("%YymbBdaAjwuHIpMS")) return std::nullopt;
    const Grid grid = among("S")        ? kSeconds
                      : among("M")      ? kMinutes
                      : among("HIp")    ? kHours
                      : among("daAjwu") ? kDays
                      : among("mbB")    ? kMonths
                                        : kYears;
    if (refines(grid, finest)) finest = grid;
  }
  return finest;
}

bool is_time_column(const Scalar& scalar) {
  return scalar.kind == Kind::Column && tables::is_time(scalar.type) && scalar.type != "TIMESTAMP_S" &&
         scalar.type != "TIMESTAMP_MS";
}

// The column, also below a cast that keeps its microseconds.
const Scalar* time_column_in(const Scalar& scalar) {
  const bool widened = scalar.kind == Kind::Cast && scalar.type == "TIMESTAMP" && scalar.zone.empty();
  const Scalar& column = widened ? scalar.operands[0] : scalar;
  return is_time_column(column) ? &column : nullptr;
}

std::optional<Grain> grain_over(const Scalar& scalar, const Scalar& time, Grid grid, bool truncates) {
  const Scalar* const column = time_column_in(time);
  if (!column) return std::nullopt;
  const bool dated = column->type == "DATE" || scalar.type == "DATE";
  return Grain{{{column->name, column->type}, grid, scalar.zone == "UTC" ? "" : scalar.zone},
               truncates && (!dated || refines(kDays, grid))};
}

std::int64_t month_of(std::int64_t time) {
  using namespace std::chrono;
  const year_month_day date{sys_days(days(floor_div(time, kMicrosPerDay)))};
  return (std::int64_t{static_cast<int>(date.year())} * 12) + static_cast<unsigned>(date.month()) - 1;
}

std::int64_t start_of_month(std::int64_t month) {
  using namespace std::chrono;
  const year_month_day date = (year(0) / January / 1) + months(month);
  return sys_days(date).time_since_epoch().count() * kMicrosPerDay;
}

std::int64_t boundary(Grid grid, std::int64_t time, std::int64_t steps_later) {
  const std::int64_t place = grid.in_months ? month_of(time) : time;
  const std::int64_t found = grid.origin + ((floor_div(place - grid.origin, grid.width) + steps_later) * grid.width);
  return grid.in_months ? start_of_month(found) : found;
}

// Where `column OP time` holds.
Interval satisfying(const std::string& comparison, std::int64_t time) {
  if (comparison == "=") return {time, time};
  const std::int64_t strict = comparison.ends_with('=') ? 0 : 1;
  return comparison.starts_with('>') ? Interval{time + strict, kEver.to} : Interval{kEver.from, time - strict};
}

Interval widened(Interval times, std::int64_t earlier, std::int64_t later) {
  return {times.from == kEver.from ? times.from : times.from - earlier,
          times.to == kEver.to ? times.to : times.to + later};
}

// A date stands for all of its day.
Interval whole_days(Interval times) {
  return {times.from == kEver.from ? times.from : ceil_on(kDays, times.from),
          times.to == kEver.to ? times.to : floor_on(kDays, times.to) + kMicrosPerDay - 1};
}

}  // namespace

std::int64_t floor_on(Grid grid, std::int64_t time) { return boundary(grid, time, 0); }
std::int64_t ceil_on(Grid grid, std::int64_t time) { return boundary(grid, time - 1, 1); }

bool refines(Grid fine, Grid coarse) {
  if (fine.in_months == coarse.in_months) {
    return coarse.width % fine.width == 0 && (coarse.origin - fine.origin) % fine.width == 0;
  }
  return coarse.in_months && refines(fine, kDays);
}

std::optional<Grain> grain_of(const Scalar& scalar) {
  const std::vector<Scalar>& operands = scalar.operands;
  if (scalar.kind == Kind::Cast && scalar.type == "DATE") return grain_over(scalar, operands[0], kDays, true);
  if (scalar.kind != Kind::Function || operands.empty() || operands.size() > 2) return std::nullopt;
  if (operands.size() == 1) {
    const Unit* const unit = unit_named(scalar.name);
    return unit ? grain_over(scalar, operands[0], unit->grid, false) : std::nullopt;
  }
  if (scalar.name == "strftime" && operands[1].kind == Kind::Constant) {
    const std::optional<Grid> grid = grid_of_format(operands[1].name);
    return grid ? grain_over(scalar, operands[0], *grid, false) : std::nullopt;
  }
  const Scalar& first = operands[0];
  if (first.kind != Kind::Constant) return std::nullopt;
  if (scalar.name == "time_bucket" && first.micros &&
      (first.months > 0 ? *first.micros == 0 : first.months == 0 && *first.micros > 0)) {
    constexpr std::int64_t kMostMonths = 1200;
    if (first.months > kMostMonths) return std::nullopt;
    return grain_over(
        scalar, operands[1],
        first.months > 0 ? Grid{first.months, kBucketOriginMonth, true} : Grid{*first.micros, kBucketOrigin}, true);
  }
  const bool truncates = scalar.name == "date_trunc" || scalar.name == "datetrunc";
  const Unit* const unit =
      truncates || scalar.name == "date_part" || scalar.name == "datepart" ? unit_named(first.name) : nullptr;
  return unit ? grain_over(scalar, operands[1], unit->grid, truncates && unit->truncates) : std::nullopt;
}

std::optional<TimeBound> time_bound_of(const Scalar& condition, const Zone& zone) {
  if (condition.kind != Kind::Comparison ||
      !std::ranges::contains(std::array{"<", "<=", ">", ">=", "="}, condition.name)) {
    return std::nullopt;
  }
  const Scalar& compared = condition.operands[0];
  const Scalar& limit = condition.operands[1];
  // DuckDB compares a column that has no zone with now() by reading it on the session's wall clock.
  const bool as_instant =
      compared.kind == Kind::Cast && tables::is_time(compared.type) && tables::is_zoned(compared.type);
  const Scalar* const column = time_column_in(as_instant ? compared.operands[0] : compared);
  if (!column || !limit.micros) return std::nullopt;
  const bool in_nanoseconds = column->type == "TIMESTAMP_NS";
  // Before 1970 a cast rounds nanoseconds up.
  if (in_nanoseconds && *limit.micros <= 2 * kMicrosPerDay) return std::nullopt;

  const std::optional<std::int64_t> offset = as_instant ? zone.steady_offset(*limit.micros) : 0;
  const Interval times = satisfying(condition.name, *limit.micros + offset.value_or(0));
  const bool splits_microsecond =
      in_nanoseconds && (limit.has_nanoseconds || (condition.name != ">=" && condition.name != "<"));
  const std::int64_t doubt = !offset ? kMicrosPerDay : splits_microsecond ? 1 : 0;
  TimeBound bound{
      {column->name, column->type}, widened(times, -doubt, -doubt), widened(times, doubt, doubt), limit.moves};
  if (column->type == "DATE") {
    bound.inner = whole_days(bound.inner);
    bound.outer = whole_days(bound.outer);
  }
  return bound;
}

std::vector<std::string> within(const std::string& sql, const std::string& type, Interval times) {
  const auto literal = [&](std::int64_t time) {
    return tables::is_zoned(type) ? fmt::format("make_timestamptz({})", time)
                                  : tables::cast(fmt::format("make_timestamp({})", time), type);
  };
  std::vector<std::string> conditions;
  if (times.from != kEver.from) conditions.push_back(sql + " >= " + literal(times.from));
  if (times.to != kEver.to) conditions.push_back(sql + " < " + literal(times.to + 1));
  return conditions;
}

}  // namespace precis::sql
