#include "script.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include "promql/lexer.h"
#include "promql/value.h"

namespace precis::script {
namespace {

constexpr std::size_t kPointLimit = 10'000'000;

[[noreturn]] void malformed(std::string_view what, std::string_view text) {
  fail(ErrorCode::InvalidArgument, fmt::format("'{}' is not {}", text, what));
}

double number(std::string_view text) {
  double value = 0;
  if (!absl::SimpleAtod(text, &value)) malformed("a number", text);
  return value;
}

Millis duration(std::string_view text) {
  if (absl::ConsumePrefix(&text, "-")) return -duration(text);
  const std::optional<Millis> span = parse_duration(text);
  return span ? *span : std::llround(number(text) * 1000);
}

Millis positive_duration(std::string_view text) {
  const Millis span = duration(text);
  if (span <= 0) malformed("a positive duration", text);
  return span;
}

promql::Labels labels_of(std::string_view text) {
  using Kind = promql::Token::Kind;
  const std::vector<promql::Token> tokens = promql::tokenize(text, promql::lenient_dialect());
  promql::Labels labels;
  for (std::size_t index = 0; tokens[index].kind != Kind::End; ++index) {
    if (tokens[index].kind == Kind::Symbol) continue;
    if (tokens[index + 1].kind != Kind::Symbol || tokens[index + 1].text != "=") {
      labels = labels.with(promql::kMetricName, tokens[index].text);
      continue;
    }
    if (tokens[index + 2].kind != Kind::String) malformed("a set of labels", text);
    labels = labels.with(tokens[index].text, tokens[index + 2].text);
    index += 2;
  }
  return labels;
}

std::vector<Point> points_of(std::string_view text) {
  static const RE2 histogram(R"(\s*\{\{.*?\}\}(?:[+-]\{\{.*?\}\})?(?:x(\d+))?)");
  static const RE2 gap(R"(\s*_(?:x(\d+))?)");
  static const RE2 stale(R"(\s*stale)");
  static const RE2 run(
      R"((?i)\s*([+-]?(?:inf|nan|[\d.]+(?:e[+-]?\d+)?))(?:([+-](?:inf|nan|[\d.]+(?:e[+-]?\d+)?))?x(\d+))?)");
  std::vector<Point> points;
  const auto count_of = [&](const std::string& repeats, std::size_t otherwise) {
    const double count = repeats.empty() ? static_cast<double>(otherwise) : number(repeats);
    if (count + static_cast<double>(points.size()) > kPointLimit) malformed("fewer than ten million points", repeats);
    return static_cast<std::size_t>(count);
  };
  for (std::string first, change, repeats; !text.empty();) {
    if (RE2::Consume(&text, histogram, &repeats)) {
      points.resize(points.size() + count_of(repeats, 0) + 1, {Point::Kind::Histogram});
    } else if (RE2::Consume(&text, gap, &repeats)) {
      points.resize(points.size() + count_of(repeats, 1));
    } else if (RE2::Consume(&text, stale)) {
      points.push_back({Point::Kind::Float, promql::kAbsent});
    } else if (RE2::Consume(&text, run, &first, &change, &repeats)) {
      double value = number(first);
      const double step = change.empty() ? 0 : number(change);
      for (std::size_t left = count_of(repeats, 0) + 1; left > 0; --left) {
        points.push_back({Point::Kind::Float, value});
        value += step;
      }
    } else {
      malformed("a list of points", text);
    }
  }
  return points;
}

SeriesLine series_line(std::string_view line) {
  static const RE2 head(R"re(((?:[a-zA-Z_:][\w:]*)?\s*\{(?:[^{}"]|"(?:[^"\\]|\\.)*")*\}|[a-zA-Z_:][\w:]*)(@st)?)re");
  static const RE2 comment(R"(\s#.*)");
  std::string labels;
  std::string start_times;
  double scalar = 0;
  if (absl::SimpleAtod(line, &scalar)) return {.labels = {}, .points = {{Point::Kind::Float, scalar}}};
  if (!RE2::Consume(&line, head, &labels, &start_times)) malformed("a series", line);
  if (!start_times.empty()) return {.labels = labels_of(labels), .gives_start_times = true};
  std::string points(line);
  RE2::Replace(&points, comment, "");
  return {.labels = labels_of(labels), .points = points_of(absl::StripAsciiWhitespace(points))};
}

void expect(Eval& eval, std::string_view what, std::string_view how, const std::string& detail) {
  eval.fails = eval.fails || what == "fail";
  eval.ordered = eval.ordered || what == "ordered";
  if (!what.ends_with("warn") && !what.ends_with("info")) return;
  Annotations& annotations = what.ends_with("warn") ? eval.warnings : eval.infos;
  (what.starts_with("no_") ? annotations.forbidden : annotations.wanted) = true;
  if (!how.empty()) annotations.patterns.push_back(how == "msg" ? "^" + RE2::QuoteMeta(detail) + "$" : detail);
}

void add_expectation(Eval& eval, std::string_view line) {
  static const RE2 simple(R"(expect\s+(fail|ordered|(?:no_)?(?:warn|info))(?:\s+(msg|regex):\s*(.*))?)");
  static const RE2 string(R"(expect\s+string\s+(.*))");
  static const RE2 range(R"(expect\s+range\s+vector\s+from\s+(\S+)\s+to\s+(\S+)\s+step\s+(\S+))");
  std::string first;
  std::string second;
  std::string third;
  if (RE2::FullMatch(line, simple, &first, &second, &third)) {
    expect(eval, first, second, third);
  } else if (RE2::FullMatch(line, string, &first)) {
    eval.text = promql::tokenize(first, promql::lenient_dialect()).front().text;
  } else if (RE2::FullMatch(line, range, &first, &second, &third)) {
    eval.range_vector = {.start = duration(first), .step = positive_duration(third)};
  } else if (!line.starts_with("expected_fail_")) {  // The server relays the upstream's own words for an error.
    eval.series.push_back(series_line(line));
  }
}

std::optional<Command> command_of(std::string_view line, std::size_t number) {
  static const RE2 load(R"(load(_with_nhcb)?\s+(\S+))");
  static const RE2 instant(R"(eval(?:_(fail|warn|info|ordered))?\s+instant\s+(?:at\s+(\S+)\s+)?(.*))");
  static const RE2 range(R"(eval(?:_(fail|warn|info))?\s+range\s+from\s+(\S+)\s+to\s+(\S+)\s+step\s+(\S+)\s+(.*))");
  std::string variant;
  std::string from;
  std::string to;
  std::string step;
  Eval eval{.line = number};
  if (line == "clear") return Clear{};
  if (RE2::FullMatch(line, load, &variant, &step)) return Load{positive_duration(step), !variant.empty()};
  if (RE2::FullMatch(line, instant, &variant, &from, &eval.query)) {
    eval.times.from = eval.times.to = from.empty() ? 0 : duration(from);
  } else if (RE2::FullMatch(line, range, &variant, &from, &to, &step, &eval.query)) {
    eval.times = {duration(from), duration(to)};
    eval.step = positive_duration(step);
    if (eval.times.empty()) malformed("a range", line);
  } else {
    return std::nullopt;
  }
  expect(eval, variant, "", "");
  return eval;
}

}  // namespace

std::vector<Command> read_script(std::string_view text) {
  std::vector<Command> commands;
  std::size_t number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#')) continue;
    const Result<void> read = attempt([&] {
      if (std::optional<Command> command = command_of(line, number)) {
        commands.push_back(*std::move(command));
      } else if (commands.empty() || std::holds_alternative<Clear>(commands.back())) {
        malformed("a command", line);
      } else if (auto* load = std::get_if<Load>(&commands.back())) {
        load->series.push_back(series_line(line));
      } else {
        add_expectation(std::get<Eval>(commands.back()), line);
      }
    });
    if (!read) fail(ErrorCode::InvalidArgument, fmt::format("line {}: {}", number, read.error().message));
  }
  return commands;
}

}  // namespace precis::script
