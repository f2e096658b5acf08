#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "promql/dialect.h"
#include "promql/labels.h"

namespace re2 {
class RE2;
}

namespace precis::promql {

// Fails on a pattern that is invalid, or that not every version of Go's engine would take.
std::shared_ptr<const re2::RE2> compile_regex(const std::string& pattern, const Dialect& dialect);

struct Matcher {
  // Numbered as in the remote read protocol.
  enum class Kind : std::uint8_t { Equal, NotEqual, Regex, NotRegex };

  std::string name;
  Kind kind = Kind::Equal;
  std::string value;
  std::shared_ptr<const re2::RE2> regex = nullptr;

  bool matches(std::string_view text) const;
  // Prometheus's shortcuts for case-insensitive patterns differ by version, so only it can say what these match.
  bool only_upstream_can_match() const { return regex && value.contains("(?") && value.contains('i'); }

  bool operator==(const Matcher& other) const {
    return name == other.name && kind == other.kind && value == other.value;
  }
};

inline constexpr std::array<std::string_view, 4> kMatcherNames{"=", "!=", "=~", "!~"};

using Matchers = std::vector<Matcher>;

bool matches(const Matchers& matchers, const Labels& labels);
// Empty unless an equality fixes it.
std::string_view metric_name(const Matchers& matchers);

}  // namespace precis::promql
