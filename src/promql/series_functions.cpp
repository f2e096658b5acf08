#include "promql/series_functions.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <re2/re2.h>

#include <map>
#include <numeric>

namespace precis::promql {
namespace {

// Nested calls can multiply a label's length, so what they make is limited.
void check_label_length(const std::string& value) {
  constexpr std::size_t kLabelBytesLimit = 16 << 10;
  if (value.size() > kLabelBytesLimit) fail(ErrorCode::TooLarge, "a function makes a label of more than 16 KiB");
}

const std::string& text_argument(const Expr& call, std::size_t index) { return call.args[index].get<String>().value; }

const std::string& label_argument(const Expr& call, std::size_t index, const Dialect& dialect) {
  check_label_name(text_argument(call, index), dialect);
  return text_argument(call, index);
}

std::string_view group_named(const std::string& name, const RE2& regex, std::span<const std::string_view> groups) {
  std::size_t number = groups.size();
  const bool numeric = std::ranges::all_of(name, absl::ascii_isdigit) && (name[0] != '0' || name.size() == 1);
  if (!numeric || !absl::SimpleAtoi(name, &number)) {
    const auto named = regex.NamedCapturingGroups().find(name);
    number = named == regex.NamedCapturingGroups().end() ? groups.size() : static_cast<std::size_t>(named->second);
  }
  return number < groups.size() ? groups[number] : std::string_view{};
}

}  // namespace

std::string expand_groups(std::string_view pattern, const RE2& regex, std::span<const std::string_view> groups) {
  static const RE2 reference(R"(\$(?:\{([\pL\p{Nd}_]+)\}|([\pL\p{Nd}_]+)))");
  std::string expanded;
  std::string braced;
  std::string bare;
  while (!pattern.empty()) {
    if (pattern.front() == '$' && RE2::Consume(&pattern, reference, &braced, &bare)) {
      check_label_length(expanded += group_named(braced + bare, regex, groups));
    } else {
      expanded += pattern.front();
      pattern.remove_prefix(pattern.starts_with("$$") ? 2 : 1);
    }
  }
  return expanded;
}

void check_label_name(const std::string& name, const Dialect& dialect) {
  if (name.empty() || (!dialect.makes_utf8_labels && !is_plain_label_name(name))) {
    fail(ErrorCode::InvalidArgument, "'" + name + "' is not a label's name");
  }
  if (!is_supported_label(name, "")) fail(ErrorCode::Unsupported, "versions differ on the label name '" + name + "'");
}

void label_replace(const Expr& call, Matrix& input, const Dialect& dialect) {
  const std::string& target = label_argument(call, 1, dialect);
  const auto regex = compile_regex(text_argument(call, 4), dialect);
  std::vector<std::string_view> groups(static_cast<std::size_t>(regex->NumberOfCapturingGroups()) + 1);
  for (Labels& labels : input.labels) {
    const std::string_view source = labels.get(text_argument(call, 3));
    if (regex->Match(source, 0, source.size(), RE2::ANCHOR_BOTH, groups.data(), static_cast<int>(groups.size()))) {
      labels = labels.with(target, expand_groups(text_argument(call, 2), *regex, groups));
    }
  }
}

void label_join(const Expr& call, Matrix& input, const Dialect& dialect) {
  const std::string& target = label_argument(call, 1, dialect);
  std::vector<std::string> sources;
  for (std::size_t index = 3; index < call.args.size(); ++index)
    sources.push_back(label_argument(call, index, dialect));
  for (Labels& labels : input.labels) {
    std::string joined;
    for (const std::string& source : sources) {
      if (&source != sources.data()) joined += text_argument(call, 2);
      check_label_length(joined += labels.get(source));
    }
    labels = labels.with(target, joined);
  }
}

Matrix absent(const Expr& argument, const Matrix& input) {
  Labels labels;
  if (const auto* selector = argument.as<Selector>()) {
    for (const Matcher& matcher : selector->matchers) {
      if (matcher.name == kMetricName || matcher.kind != Matcher::Kind::Equal) continue;
      if (std::ranges::count(selector->matchers, matcher.name, &Matcher::name) == 1) {
        labels.append(matcher.name, matcher.value);
      }
    }
  }
  Matrix result({labels}, input.steps(), Slack::None);
  std::ranges::fill(result.row(0).values, 1);
  for (std::size_t index = 0; index < input.rows(); ++index) {
    for (std::size_t step = 0; step < input.steps(); ++step) {
      if (input.row(index).has(step)) result.row(0).set(step, {});
    }
  }
  return result;
}

Matrix to_scalar(const Matrix& input) {
  Matrix scalar({Labels()}, input.steps(), input.slack());
  const Row out = scalar.row(0);
  for (std::size_t index = 0; index < input.rows(); ++index) {
    const ConstRow row = input.row(index);
    for (std::size_t step = 0; step < row.size(); ++step) {
      if (row.has(step)) out.set(step, out.has(step) ? Value{kNaN} : row[step]);
    }
  }
  std::ranges::replace_if(out.values, is_absent, kNaN);
  return scalar;
}

Matrix sort_rows(FunctionId function, Matrix input) {
  if (input.steps() != 1) return input;
  std::vector<std::size_t> order(input.rows());
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) {
    const double value = input.row(index).values[0];
    return std::isnan(value) ? std::pair(true, 0.0) : std::pair(false, function == FunctionId::Sort ? value : -value);
  });
  return input.pick(order);
}

}  // namespace precis::promql
