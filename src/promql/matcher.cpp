#include "promql/matcher.h"

#include <re2/re2.h>

#include <algorithm>

#include "base/error.h"

namespace precis::promql {

std::shared_ptr<const re2::RE2> compile_regex(const std::string& pattern, const Dialect& dialect) {
  for (const std::string_view construct : {"\\C", "(?<", "\\Q", "\\p{", "\\P{"}) {
    if (pattern.contains(construct))
      fail(ErrorCode::Unsupported, "a regular expression uses " + std::string(construct));
  }
  RE2::Options options(RE2::Quiet);
  options.set_dot_nl(dialect.dot_matches_newline);
  auto regex = std::make_shared<const RE2>(pattern, options);
  if (!regex->ok()) fail(ErrorCode::InvalidArgument, "invalid regular expression: " + regex->error());
  if (regex->NamedCapturingGroups().size() != regex->CapturingGroupNames().size()) {
    fail(ErrorCode::Unsupported, "a regular expression has two groups of one name");
  }
  return regex;
}

bool Matcher::matches(std::string_view text) const {
  const bool found = regex ? RE2::FullMatch(text, *regex) : text == value;
  return found == (kind == Kind::Equal || kind == Kind::Regex);
}

bool matches(const Matchers& matchers, const Labels& labels) {
  return std::ranges::all_of(matchers, [&](const Matcher& one) { return one.matches(labels.get(one.name)); });
}

std::string_view metric_name(const Matchers& matchers) {
  const auto found = std::ranges::find_if(
      matchers, [](const Matcher& one) { return one.name == kMetricName && one.kind == Matcher::Kind::Equal; });
  return found == matchers.end() ? std::string_view{} : found->value;
}

}  // namespace precis::promql
