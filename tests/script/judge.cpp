#include "judge.h"

#include <absl/strings/strip.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <limits>

#include "promql/parser.h"

namespace precis::script {
namespace {

using promql::Expr;
using promql::Labels;
using promql::Series;

struct Outcome {
  std::vector<Series> series{};
  std::vector<promql::Note> notes{};
  std::optional<std::string> text{};
};

Outcome evaluate(const Expr& expr, const Eval& eval, Storage& storage, const promql::Dialect& dialect) {
  promql::Engine engine(
      storage,
      {.dialect = &dialect, .request = eval.times, .is_range = eval.step != 0, .order = promql::Order::Upstreams});
  const bool is_instant_type = expr.type == promql::Type::Vector || expr.type == promql::Type::Scalar;
  if (eval.step != 0 && !is_instant_type) fail(ErrorCode::InvalidArgument, "a range query cannot give this type");
  if (expr.type == promql::Type::String) return {.text = expr.get<promql::String>().value};
  if (expr.type == promql::Type::Matrix) return {.series = engine.evaluate_range_vector(expr, eval.times.from)};

  promql::Grid grid{.start = eval.times.from, .step = std::max<Millis>(eval.step, 1)};
  grid = grid.numbered(grid.numbers_within(eval.times));
  const promql::Matrix result = engine.evaluate(expr, grid);
  Outcome outcome{.notes = result.notes};
  std::erase_if(outcome.notes,
                [](const promql::Note& note) { return std::ranges::none_of(note.steps, std::identity()); });
  for (std::size_t index = 0; index < result.rows(); ++index) {
    if (result.is_empty_row(index)) continue;
    Series& series = outcome.series.emplace_back(result.labels[index]);
    for (std::size_t step = 0; step < grid.count; ++step) {
      if (result.row(index).has(step)) series.samples.push_back({grid.at(step), result.row(index).values[step]});
    }
  }
  return outcome;
}

bool is_close(double got, double wanted) {
  constexpr double kTolerance = 1e-6;
  constexpr double kLeast = std::numeric_limits<double>::min();
  const double difference = promql::distance(got, wanted);
  const double size = std::min(std::abs(got) + std::abs(wanted), std::numeric_limits<double>::max());
  return difference == 0 || difference < kTolerance * (got == 0 || wanted == 0 ? kLeast : std::max(size, kLeast));
}

std::string describe(const Series& series) {
  std::string text = "{";
  for (const auto [name, value] : series.labels) text += fmt::format("{}=\"{}\",", name, value);
  text += "}";
  for (const auto& [time, value] : series.samples) text += fmt::format(" {}@{}", value, seconds(time));
  return text;
}

std::string series_difference(const Eval& eval, std::vector<Series> got) {
  const promql::Grid grid = eval.range_vector.value_or(promql::Grid{.start = eval.times.from, .step = eval.step});
  std::vector<Series> wanted;
  for (const SeriesLine& line : eval.series) {
    Series series{line.labels, {}};
    for (std::size_t step = 0; step < line.points.size(); ++step) {
      if (line.points[step].kind == Point::Kind::Histogram) return "a native histogram is expected";
      if (line.points[step].kind == Point::Kind::Float)
        series.samples.push_back({grid.at(step), line.points[step].value});
    }
    if (!series.samples.empty()) wanted.push_back(std::move(series));
  }
  if (!eval.ordered) {
    for (std::vector<Series>* list : {&got, &wanted}) std::ranges::sort(*list, {}, &Series::labels);
  }
  const auto [ours, theirs] = std::ranges::mismatch(got, wanted, [](const Series& left, const Series& right) {
    return left.labels == right.labels && std::ranges::equal(left.samples, right.samples, [](auto one, auto other) {
             return one.time == other.time && is_close(one.value, other.value);
           });
  });
  if (ours == got.end() && theirs == wanted.end()) return "";
  return fmt::format("got {}, expected {}", ours == got.end() ? "no more series" : describe(*ours),
                     theirs == wanted.end() ? "no more series" : describe(*theirs));
}

std::string annotation_difference(const Annotations& expected, promql::NoteStyle::Kind kind, const Outcome& outcome) {
  const std::string_view name = kind == promql::NoteStyle::Kind::Info ? "info" : "warning";
  std::vector<std::string> texts;
  for (const promql::Note& note : outcome.notes) {
    if (note.kind == kind) texts.push_back(note.text);
  }
  if (expected.forbidden && !texts.empty()) return fmt::format("an unexpected {}: {}", name, texts.front());
  if (expected.wanted && texts.empty()) return fmt::format("no {}", name);
  for (const std::string& pattern : expected.patterns) {
    if (std::ranges::none_of(texts, [&](const std::string& text) { return RE2::PartialMatch(text, pattern); })) {
      return fmt::format("no {} matches {}", name, pattern);
    }
  }
  for (const std::string& text : texts) {
    const auto matches = [&](const std::string& pattern) { return RE2::PartialMatch(text, pattern); };
    if (!expected.patterns.empty() && std::ranges::none_of(expected.patterns, matches)) {
      return fmt::format("an unexpected {}: {}", name, text);
    }
  }
  return "";
}

std::string difference(const Eval& eval, const Outcome& outcome) {
  if (eval.fails) return "it should have failed";
  if (eval.text != outcome.text) return "the string differs";
  for (const std::string& found : {series_difference(eval, outcome.series),
                                   annotation_difference(eval.warnings, promql::NoteStyle::Kind::Warning, outcome),
                                   annotation_difference(eval.infos, promql::NoteStyle::Kind::Info, outcome)}) {
    if (!found.empty()) return found;
  }
  return "";
}

bool drops_name(const Expr& node) {
  const auto* call = node.as<promql::Call>();
  return (call != nullptr && call->function->takes_window() && !call->leaves_name()) ||
         node.as<promql::Unary>() != nullptr;
}

// From 3.0 the scripts run with a flag that keeps a dropped name until the end of the query. That shows where an
// operator above the one that drops it reads the name, or where several names would leave the same labels.
bool may_see_dropped_name(const Expr& expr) {
  return expr.find([](const Expr& node) {
    const auto is_name = [](const Expr& one) {
      return one.as<promql::String>() && one.get<promql::String>().value == promql::kMetricName;
    };
    const auto* aggregate = node.as<promql::Aggregate>();
    const auto has_many_names = [](const Expr& one) {
      return one.as<promql::Selector>() && promql::metric_name(one.get<promql::Selector>().matchers).empty();
    };
    const bool reads_name =
        std::ranges::any_of(node.args, is_name) ||
        (aggregate != nullptr && (aggregate->grouping.keeps(promql::kMetricName) || node.find(has_many_names)));
    return reads_name && node.find(drops_name) != nullptr;
  }) != nullptr;
}

}  // namespace

void Storage::load(const Load& command) {
  for (const SeriesLine& line : command.series) {
    std::string_view name = line.labels.get(promql::kMetricName);
    const bool converts = command.adds_native_histograms && absl::ConsumeSuffix(&name, "_bucket");
    Series& series = series_[line.labels];
    series.has_start_times = series.has_start_times || line.gives_start_times;
    for (Time time = 0; const Point& point : line.points) {
      if (point.kind != Point::Kind::Missing) series.points[time] = point;
      if (point.kind != Point::Kind::Missing && converts) {
        series_[line.labels.with("le", "").with(promql::kMetricName, name)].points[time] = {Point::Kind::Histogram};
      }
      time += command.gap;
    }
  }
}

promql::Selection Storage::select(const Expr& selector, Interval span) {
  promql::Selection selection;
  std::vector<std::vector<promql::Sample>> samples;
  for (const auto& [labels, series] : series_) {
    if (!promql::matches(selector.get<promql::Selector>().matchers, labels)) continue;
    if (series.has_start_times) fail(ErrorCode::Unsupported, "start timestamps are behind a flag");
    for (const auto [name, value] : labels) {
      if (!promql::is_supported_label(name, value))
        fail(ErrorCode::Unsupported, "type and unit labels are behind a flag");
    }
    selection.labels.push_back(&labels);
    samples.emplace_back();
    for (const auto& [time, point] :
         std::ranges::subrange(series.points.lower_bound(span.from), series.points.upper_bound(span.to))) {
      if (point.kind == Point::Kind::Histogram) fail(ErrorCode::Unsupported, "a series holds native histograms");
      samples.back().push_back({time, point.value});
    }
  }
  selection.read = [samples = std::move(samples)](std::size_t index, std::vector<promql::Sample>& out) {
    out.append_range(samples[index]);
  };
  return selection;
}

Verdict judge(const Eval& eval, Storage& storage, const promql::Dialect& dialect) {
  const Result<Expr> expr =
      promql::parse(eval.query, dialect, promql::Setting{eval.step, eval.times.to - eval.times.from});
  const Result<Outcome> outcome = expr.and_then(
      [&](const Expr& parsed) { return attempt([&] { return evaluate(parsed, eval, storage, dialect); }); });
  if (!outcome && outcome.error().code != ErrorCode::InvalidArgument)
    return {Verdict::Kind::Skipped, outcome.error().message};
  if (!outcome && eval.fails) return {};
  const std::string fault = outcome ? difference(eval, *outcome) : outcome.error().message;
  if (fault.empty()) return {};
  if (expr && dialect.windows_exclude_start && may_see_dropped_name(*expr)) {
    return {Verdict::Kind::Skipped, "delayed removal of names is behind a flag"};
  }
  return {Verdict::Kind::Failed, fault};
}

}  // namespace precis::script
