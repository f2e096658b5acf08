#include "importer/variables.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "importer/variable_query.h"
#include "promql/parser.h"

namespace precis::importer {
namespace {

constexpr std::string_view kAll = "$__all";
constexpr int kDeepestVariable = 30;
constexpr std::size_t kMostExpansions = 100'000;

// $name, ${name}, ${name:format} or [[name]]. Of the three names and the two formats, one each is set.
const RE2& reference_pattern() {
  static const RE2 pattern(R"(\$(\w+)|\$\{(\w+)(?::([^}]+))?\}|\[\[(\w+)(?::(\w+))?\]\])");
  return pattern;
}

std::string as_pattern(std::string value) {
  static const RE2 special(R"([$^*{}\[\]+?.()|\\])");
  RE2::GlobalReplace(&value, special, R"(\\\0)");
  return value;
}

// Inside a PromQL string, so each backslash is doubled.
std::string as_literal(std::string_view value) { return absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"\"", "\\\""}}); }

std::string joined(std::vector<std::string> values, const std::string& format, bool is_pattern) {
  if (format == "pipe") return absl::StrJoin(values, "|");
  if (format == "csv" || format == "raw") return absl::StrJoin(values, ",");
  if (format == "text") return absl::StrJoin(values, " + ");
  if (format == "doublequote") return '"' + absl::StrJoin(values, "\",\"") + '"';
  if (format == "singlequote") return '\'' + absl::StrJoin(values, "','") + '\'';
  if (!format.empty() && format != "regex") {
    fail(ErrorCode::Unsupported, fmt::format("precis does not write variables in the format '{}'", format));
  }
  for (std::string& value : values) {
    if (is_pattern || format == "regex") value = as_pattern(value);
    if (format.empty()) value = as_literal(value);
  }
  return values.size() == 1 ? values.front() : '(' + absl::StrJoin(values, "|") + ')';
}

std::vector<std::string> texts_of(Node one_or_many) {
  std::vector<std::string> texts;
  for (const Node item : one_or_many.is_list() ? one_or_many.items() : std::vector{one_or_many}) {
    if (!item.text().empty()) texts.push_back(item.text());
  }
  return texts;
}

// "a, label : b, c\,d"
std::vector<std::string> listed_in(const std::string& list) {
  static const RE2 item(R"(((?:\\,|[^,])+))");
  std::vector<std::string> values;
  std::string_view rest = list;
  for (std::string value; RE2::FindAndConsume(&rest, item, &value);) {
    if (const std::size_t colon = value.rfind(" : "); colon != std::string::npos) value.erase(0, colon + 3);
    values.push_back(absl::StrReplaceAll(absl::StripAsciiWhitespace(value), {{"\\,", ","}}));
  }
  return values;
}

}  // namespace

Variables::Variables(Node list, Bindings of_dashboard, const Options& options, Harvest& harvest)
    : of_dashboard_(std::move(of_dashboard)), options_(options), harvest_(harvest) {
  for (const Node declared : list.items()) {
    declared_.emplace(declared["name"].text(), declared);
    if (!declared["filters"].items().empty()) {
      harvest.note(fmt::format("the ad hoc filters of ${} are not applied", declared["name"].text()));
    }
  }
}

std::string Variables::expand(std::string_view text, const Bindings& bindings) {
  if (depth_ == 0) expansions_ = 0;
  const absl::Cleanup leave = [this] { --depth_; };
  if (++depth_ > kDeepestVariable || ++expansions_ > kMostExpansions) {
    fail(ErrorCode::InvalidArgument, "its variables contain each other");
  }
  std::string result;
  std::array<std::string_view, 6> parts;
  while (reference_pattern().Match(text, 0, text.size(), RE2::UNANCHORED, parts.data(), parts.size())) {
    const auto before = static_cast<std::size_t>(parts[0].data() - text.data());
    result += text.substr(0, before);
    result += written(absl::StrCat(parts[1], parts[2], parts[4]), absl::StrCat(parts[3], parts[5]), bindings)
                  .value_or(std::string(parts[0]));
    text.remove_prefix(before + parts[0].size());
    if (result.size() > promql::kQueryBytesLimit)
      fail(ErrorCode::TooLarge, "its variables make it longer than 256 KiB");
  }
  return result.append(text);
}

std::optional<std::string> Variables::written(const std::string& name, const std::string& format,
                                              const Bindings& bindings) {
  const auto declared = declared_.find(name);
  const bool may_be_many =
      declared != declared_.end() && (declared->second["multi"].is_true() || declared->second["includeAll"].is_true());
  if (const auto bound = bindings.find(name); bound != bindings.end()) {
    return joined({bound->second}, format, may_be_many);
  }
  const Value* const value = value_of(name);
  if (value == nullptr) return std::nullopt;
  if (value->pattern) return expand(*value->pattern, bindings);
  std::vector<std::string> choices = value->choices;
  for (std::string& choice : choices) choice = expand(choice, bindings);
  return joined(choices, format, may_be_many || choices.size() > 1);
}

std::vector<std::string> Variables::selected(const std::string& name) {
  const Value* const value = value_of(name);
  return value != nullptr ? value->choices : std::vector<std::string>();
}

std::string Variables::source_type(std::string_view reference) const {
  std::array<std::string, 4> parts;
  if (!RE2::FullMatch(reference, reference_pattern(), &parts[0], &parts[1], &parts[2], &parts[3])) return "";
  const auto declared = declared_.find(parts[0] + parts[1] + parts[3]);
  const bool names_source = declared != declared_.end() && declared->second["type"].text() == "datasource";
  return names_source ? declared->second["query"].text() : "";
}

const Variables::Value* Variables::value_of(const std::string& name) {
  if (const auto known = values_.find(name); known != values_.end()) return &known->second;
  const auto declared = declared_.find(name);
  if (declared == declared_.end() && !options_.variables.contains(name)) return nullptr;
  Value value = choose(name, declared != declared_.end() ? declared->second : Node());
  return &(values_[name] = std::move(value));
}

Variables::Value Variables::choose(const std::string& name, Node declared) {
  const auto given = options_.variables.find(name);
  const std::string type = declared["type"].text();
  std::vector<std::string> chosen = given != options_.variables.end() ? given->second
                                    : type == "constant"              ? texts_of(declared["query"])
                                                                      : texts_of(declared["current"]["value"]);
  if (!chosen.empty() && chosen.front().starts_with("$__auto")) return {.pattern = "$__interval"};
  const bool is_all = std::ranges::contains(chosen, kAll) || (chosen.empty() && declared["includeAll"].is_true());
  if (!is_all && !chosen.empty()) return {std::move(chosen)};
  if (type == "textbox") return {{declared["query"].text()}};

  Value value{choices_of(declared)};
  if (is_all && !declared["allValue"].text().empty()) {
    value.pattern = declared["allValue"].text();
  } else if (value.choices.empty()) {
    // Such a query still has the right shape for a plan, though no request will match it.
    (is_all ? value.pattern.emplace() : value.choices.emplace_back()) = is_all ? ".*" : name;
    harvest_.note(fmt::format("${0} has no {1}, so '{2}' stands in: give --var {0}=VALUE{3}", name,
                              is_all ? "list of values" : "value", is_all ? ".*" : name,
                              options_.upstream.url.empty() ? " or --upstream" : ""));
  } else if (!is_all) {
    value.choices.resize(1);
  }
  return value;
}

std::vector<std::string> Variables::choices_of(Node declared) {
  const std::string type = declared["type"].text();
  const std::string query = (declared["query"].is_mapping() ? declared["query"]["query"] : declared["query"]).text();
  if (type == "custom" || type == "interval") return listed_in(query);
  if (type == "query" && !options_.upstream.url.empty()) {
    const auto found = ask_for_choices(expand(query, of_dashboard_), expand(declared["regex"].text(), of_dashboard_),
                                       declared["sort"].text(), options_);
    if (found) return *found;
    harvest_.note(fmt::format("${} was not looked up: {}", declared["name"].text(), found.error().message));
  }
  std::vector<std::string> saved;
  for (const Node option : declared["options"].items()) saved.append_range(texts_of(option["value"]));
  std::erase(saved, kAll);
  return saved;
}

}  // namespace precis::importer
