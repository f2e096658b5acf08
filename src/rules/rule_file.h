#pragma once

#include <map>
#include <string>
#include <vector>

#include "rules/expression.h"
#include "rules/template.h"

namespace precis::rules {

using TextMap = std::map<std::string, std::string>;
using TemplateMap = std::map<std::string, Template>;

struct Rule {
  enum class Kind : std::uint8_t { Recording, Alerting };

  Kind kind;
  std::string name;
  Expression expression;
  TextMap labels{};  // With its group's. An empty value removes the label.

  // Of an alert.
  Millis pending_for = 0;
  Millis keep_firing_for = 0;
  TemplateMap label_templates{};
  TemplateMap annotations{};

  bool may_read(const promql::Labels& series) const;
  bool operator==(const Rule&) const = default;
};

struct Timing {
  Millis interval = kMinute;
  Millis query_offset = 0;

  bool operator==(const Timing&) const = default;
};

struct RuleGroup {
  std::string file;
  std::string name;
  Timing timing;
  std::size_t limit = 0;  // The most series or alerts of one rule, or zero.
  std::vector<Rule> rules{};

  bool operator==(const RuleGroup&) const = default;
};

// Says whether an expression that precis's parser doubts may stand.
using Vouch = std::function<Result<void>(const Expression&)>;

// A rule file, or a PrometheusRule manifest. Fails with the file, the line, the rule and the cause.
std::vector<RuleGroup> parse_rule_file(const std::string& file, const std::string& text, Timing defaults,
                                       const Vouch& vouch);

// Each pattern must match some file.
std::vector<RuleGroup> read_rule_files(const std::vector<std::string>& patterns, Timing defaults, const Vouch& vouch);

}  // namespace precis::rules
