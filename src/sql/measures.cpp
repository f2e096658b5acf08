#include "sql/measures.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "tables/sql_text.h"

namespace precis::sql {
namespace {

using summary::SketchFamily;
using tables::StateColumn;

bool is_one_of(const std::string& function, std::initializer_list<std::string_view> names) {
  return std::ranges::contains(names, function);
}

// Seeing a value again changes nothing.
bool ignores_repeats(const std::string& function) {
  return is_one_of(function, {"min", "max", "bool_and", "bool_or", "bit_and", "bit_or"});
}

// The function of DuckDB's whose state this one shares, among those that `precis_partial` can store.
std::optional<std::string> statistical_state_of(const std::string& function) {
  if (is_one_of(function, {"var_pop", "var_samp", "stddev_pop", "stddev_samp", "sem"})) return "var_pop";
  if (is_one_of(function, {"covar_pop", "covar_samp"})) return "covar_pop";
  const bool own =
      function.starts_with("regr_") || is_one_of(function, {"corr", "skewness", "kurtosis", "kurtosis_pop"});
  return own ? std::optional(function) : std::nullopt;
}

std::string arguments_of(const Measure& measure) {
  std::vector<std::string> texts;
  for (const Scalar& argument : measure.arguments) texts.push_back(argument.sql);
  return tables::join(texts);
}

std::string filtered(const std::string& call, const std::optional<Scalar>& filter, const std::string& not_null = "") {
  std::vector<std::string> conditions;
  if (filter) conditions.push_back(filter->sql);
  if (!not_null.empty()) conditions.push_back(not_null + " IS NOT NULL");
  return conditions.empty() ? call : call + " FILTER (" + tables::where(conditions).substr(1) + ")";
}

// So that avg(x), whose input DuckDB may widen, shares the state of count(x).
std::string before_widening(const Scalar& scalar) {
  const bool widens =
      scalar.kind == Scalar::Kind::Cast && scalar.type == "DOUBLE" && tables::is_number(scalar.operands[0].type);
  return widens ? scalar.operands[0].sql : scalar.sql;
}

StateColumn count_of(const Scalar& value, const std::optional<Scalar>& filter) {
  const bool never_null = value.kind == Scalar::Kind::Constant && !value.sql.contains("NULL");
  return {filtered(never_null ? "count(*)" : "count(" + before_widening(value) + ")", filter), "sum("};
}

std::string average(const std::string& input_type, const std::string& sum, const std::string& count) {
  if (tables::is_float(input_type)) return fmt::format("{} / CAST({} AS DOUBLE)", sum, count);
  const bool narrow =
      input_type == "SMALLINT" || (tables::is_decimal(input_type) && std::stoi(input_type.substr(8)) <= 4);
  return fmt::format("precis_average({}, CAST({} AS BIGINT), {})", sum, count, narrow);
}

}  // namespace

std::string first_name_of(const std::string& function) {
  static const std::map<std::string_view, std::string_view> others{
      {"mean", "avg"},       {"variance", "var_samp"}, {"stddev", "stddev_samp"},
      {"argmin", "arg_min"}, {"min_by", "arg_min"},    {"argmax", "arg_max"},
      {"max_by", "arg_max"}, {"countif", "count_if"},  {"median", "quantile_cont"}};
  const auto found = others.find(function);
  return found == others.end() ? function : std::string(found->second);
}

summary::Intent intent_of(const Measure& measure) {
  namespace intent = summary::intent;
  const std::string& function = measure.function;
  if (function == "count" && measure.distinct) return intent::DistinctCount{};
  if (function == Measure::kSquaredNorm) return intent::FrequencyNorm{};
  if (measure.distinct && !ignores_repeats(function) && finish_over_keys(measure)) return intent::Sum{};
  if (!sketches_for(measure).empty() && function == "quantile_cont") return intent::Quantile{};
  if (!exact_recipe(measure, measure.filter)) return intent::Other{};
  if (function.starts_with("count")) return intent::Count{};
  if (function == "sum" || function == "bit_xor") return intent::Sum{};
  if (function == "avg") return intent::Average{};
  if (statistical_state_of(function)) return intent::Variance{};
  if (function.contains("min") || function.ends_with("_and")) return intent::Minimum{};
  return intent::Maximum{};
}

std::optional<Aggregation> as_heaviest_keys(const Aggregation& aggregation) {
  if (aggregation.top.value_or(0) == 0 || aggregation.groups.empty() || !aggregation.grouping_sets.empty() ||
      !aggregation.grouping_calls.empty())
    return {};
  const Measure& total = aggregation.measures[0];
  // The sketch knows a key by its text.
  const auto has_one_text = [](const std::string& type) {
    return !tables::is_float(type) && !tables::is_zoned(type) && !tables::is_nested(type) && type != "INTERVAL";
  };
  if (!is_one_of(total.function, {"count_star", "sum"}) || total.distinct || total.filter ||
      !std::ranges::all_of(aggregation.groups, has_one_text, &Scalar::type)) {
    return std::nullopt;
  }
  Aggregation ranked = aggregation;
  Measure heaviest{Measure::kHeaviestKeys, "STRUCT(key VARCHAR, weight DOUBLE)[]", std::exchange(ranked.groups, {})};
  heaviest.arguments.push_back(total.arguments.empty() ? Scalar{Scalar::Kind::Constant, "INTEGER", "1", {}, {"1"}, "1"}
                                                       : total.arguments[0]);
  heaviest.places = *std::exchange(ranked.top, {});
  heaviest.may_estimate = true;
  ranked.measures = {heaviest};
  return ranked;
}

std::string rows_of_heaviest_keys(const Aggregation& original, const std::string& query) {
  std::vector<std::string> selected;
  for (const Scalar& group : original.groups) {
    const std::string listed = fmt::format("CAST(place.key AS VARCHAR[])[{}]", selected.size() + 1);
    selected.push_back(tables::cast(original.groups.size() == 1 ? "place.key" : listed, group.type));
  }
  selected.push_back(tables::cast("place.weight", original.measures[0].type));
  return fmt::format("SELECT {} FROM (SELECT unnest(#1) AS place FROM ({}))", tables::join(selected), query);
}

StateColumn row_count() { return {"count(*)", "sum("}; }

std::optional<Recipe> exact_recipe(const Measure& measure, const std::optional<Scalar>& filter) {
  const std::string& function = measure.function;
  const std::vector<Scalar>& arguments = measure.arguments;
  if (measure.distinct && !ignores_repeats(function)) return std::nullopt;
  const auto own = [&](const std::string& name) { return filtered(name + "(" + arguments_of(measure) + ")", filter); };
  constexpr const char* kTotal = "coalesce(sum({0}){f}, 0)";

  if (function == "count_star" || (function == "count" && arguments.empty())) {
    return Recipe{{{filtered("count(*)", filter), "sum("}}, kTotal, "{0}"};
  }
  if (const std::optional<std::string> state = statistical_state_of(function)) {
    return Recipe{{{filtered(fmt::format("precis_partial('{}', {})", *state, arguments_of(measure)), filter),
                    fmt::format("precis_merge('{}', ", *state)}},
                  "precis_final('" + function + "', {0}){f}"};
  }
  if (arguments.size() == 2 && is_one_of(function, {"arg_min", "arg_max", "arg_min_null", "arg_max_null"})) {
    const std::string extreme = function.substr(4, 3);
    const std::string skipped = function.ends_with("_null") ? "" : arguments[0].sql;
    return Recipe{{{.partial = own(function), .merge = function + "(", .ranked_by = 1},
                   {filtered(extreme + "(" + arguments[1].sql + ")", filter, skipped), extreme + "("}},
                  function + "({0}, {1}){f}",
                  "{0}"};
  }
  if (arguments.size() != 1) return std::nullopt;
  const std::string& type = arguments[0].type;
  if (function == "count") return Recipe{{count_of(arguments[0], filter)}, kTotal, "{0}"};
  if (function == "count_if" || (function == "sum" && (tables::is_number(type) || type == "BOOLEAN"))) {
    return Recipe{{{own(function), "sum("}}, "sum({0}){f}", "{0}"};
  }
  if (function == "avg" && tables::is_number(type)) {
    return Recipe{{{own("sum"), "sum("}, count_of(arguments[0], filter)},
                  average(type, "sum({0}){f}", "sum({1}){f}"),
                  average(type, "{0}", "{1}")};
  }
  if (ignores_repeats(function) || function == "bit_xor")
    return Recipe{{{own(function), function + "("}}, function + "({0}){f}", "{0}"};
  return std::nullopt;
}

std::vector<SketchFamily> sketches_for(const Measure& measure) {
  if (measure.function == "count" && measure.distinct) return {SketchFamily::Hll, SketchFamily::Kmv};
  if (measure.function == Measure::kSquaredNorm) return {SketchFamily::CountSketch};
  if (measure.function == Measure::kHeaviestKeys) return {SketchFamily::CountMinHeap};
  // Rounding to a DECIMAL's scale would break the bound.
  const bool floating = measure.type.starts_with("DOUBLE") || measure.type.starts_with("FLOAT");
  if (measure.function == "quantile_cont" && !measure.distinct && floating && !measure.ranks.empty()) {
    return {SketchFamily::DDSketch, SketchFamily::Kll};
  }
  return {};
}

std::optional<Recipe> sketch_recipe(const Measure& measure, const std::optional<Scalar>& filter,
                                    tables::SketchShape shape) {
  if (!std::ranges::contains(sketches_for(measure), shape.family)) return std::nullopt;
  const std::string family = absl::AsciiStrToLower(summary::name_of(shape.family));
  const auto read = [&](double rank) {
    return fmt::format("precis_read_{}({{0}}, CAST('{}' AS DOUBLE)){{f}}", family, rank);
  };
  const auto sketch_of = [&](const std::string& input, const std::string& weight = "") {
    const std::string call =
        fmt::format("precis_sketch_{}({}, {}, {}{})", family, input, shape.width, shape.rows, weight);
    return StateColumn{.partial = filtered(call, filter), .merge = "precis_merge_" + family + "(", .sketch = shape};
  };
  const std::string hash = "hash(" + arguments_of(measure) + ")";
  if (measure.function == "count") {
    // A FILTER would have DuckDB copy each batch.
    const std::string unless_null = fmt::format("CASE WHEN {} IS NOT NULL THEN {} END", measure.arguments[0].sql, hash);
    return Recipe{{sketch_of(unless_null)}, "coalesce(" + read(0) + ", 0)"};
  }
  if (measure.function == Measure::kSquaredNorm) return Recipe{{sketch_of(hash)}, "pow(" + read(0) + ", 2)"};
  if (measure.function == Measure::kHeaviestKeys) {
    std::vector<std::string> texts;
    for (const Scalar& key : std::span(measure.arguments).first(measure.arguments.size() - 1))
      texts.push_back(tables::cast(key.sql, "VARCHAR"));
    const std::string weight = ", " + tables::cast(measure.arguments.back().sql, "DOUBLE");
    const std::string key = texts.size() == 1 ? texts[0] : tables::cast("[" + tables::join(texts) + "]", "VARCHAR");
    return Recipe{{sketch_of(key, weight)},
                  "coalesce(" + read(static_cast<double>(measure.places)) + ", error('no key has a weight'))"};
  }
  Recipe recipe{{sketch_of(tables::cast(before_widening(measure.arguments[0]), "DOUBLE"))}, ""};
  std::vector<std::string> quantiles;
  for (const double rank : measure.ranks) quantiles.push_back(read(rank));
  recipe.finish = measure.type.ends_with(']')
                      ? fmt::format("CASE WHEN {} IS NOT NULL THEN [{}] END", quantiles[0], tables::join(quantiles))
                      : quantiles[0];
  return recipe;
}

std::optional<std::string> finish_over_keys(const Measure& measure) {
  const std::string& function = measure.function;
  if (measure.arguments.size() != 1) return std::nullopt;
  const std::string& type = measure.arguments[0].type;
  if (ignores_repeats(function)) return function + "({0}){f}";
  if (measure.distinct) {
    return is_one_of(function, {"count", "sum", "avg"}) ? std::optional(function + "(DISTINCT {0}){f}") : std::nullopt;
  }
  const std::string count = "sum(CASE WHEN {0} IS NOT NULL THEN {n} END){f}";
  if (function == "count") return "coalesce(" + count + ", 0)";
  // A float times a count is not what adding it up gives.
  if (type != "BOOLEAN" && (!tables::is_integer(type) || type.contains("HUGE"))) return std::nullopt;
  std::string sum = "sum(CAST({0} AS HUGEINT) * {n}){f}";
  if (function == "sum" || function == "count_if") return sum;
  return function == "avg" ? std::optional(average(type, sum, count)) : std::nullopt;
}

}  // namespace precis::sql
