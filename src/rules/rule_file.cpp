#include "rules/rule_file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <glob.h>
#include <spdlog/spdlog.h>

#include <ranges>

#include "base/file.h"
#include "planner/yaml_section.h"
#include "rules/unicode.h"

namespace precis::rules {
namespace {

using planner::refuse;
using planner::Section;

constexpr std::size_t kFileBytesLimit = 16 << 20;
constexpr std::size_t kGroupLimit = 2000;
// Aliases can make a small file stand for a huge one.
constexpr std::size_t kEntryLimit = 1'000'000;
constexpr std::size_t kExpandedBytesLimit = 4 * kFileBytesLimit;
constexpr int kMergeDepthLimit = 20;

// Puts the subject between the line and the cause of an error.
template <class Read>
auto about(const std::string& subject, const YAML::Node& where, Read read) {
  auto result = attempt(read);
  if (result) return *std::move(result);
  std::string& message = result.error().message;
  if (!message.starts_with("line ")) refuse(where, subject + ": " + message);
  fail(ErrorCode::InvalidArgument, message.insert(message.find(": ") + 2, subject + ": "));
}

std::optional<Millis> span_of(const Section& section, const char* key) {
  return section.read(key, "a duration such as 0s, 30s or 1h30m", [](const YAML::Node& value) {
    return value.Scalar() == "0" ? 0 : parse_duration(value.Scalar());
  });
}

bool is_plain_text(const std::string& text) {
  return !text.contains('\0') && unicode::encode(unicode::decode(text)) == text;
}

std::string name_in(const YAML::Node& node, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (node.IsMap() && node[key]) return fmt::format(" '{}'", node[key].Scalar());
  }
  return "";
}

class Reader {
 public:
  Reader(const std::string& file, Timing defaults, const Vouch& vouch)
      : file_(file), defaults_(defaults), vouch_(vouch) {}

  std::vector<RuleGroup> groups(const YAML::Node& document) {
    if (document.IsNull()) return {};
    const bool is_manifest = document.IsMap() && document["kind"] && document["kind"].Scalar() == "PrometheusRule";
    if (is_manifest && !document["spec"]) refuse(document, "a PrometheusRule needs 'spec'");
    const Section top = section(is_manifest ? document["spec"] : document, "a rule file", {"groups"});
    std::vector<RuleGroup> found;
    std::set<std::string> names;
    for (const YAML::Node& node : list(top, "groups")) {
      found.push_back(about("group" + name_in(node, {"name"}), node, [&] { return group(node); }));
      if (!names.insert(found.back().name).second) refuse(node, "two groups are named '" + found.back().name + "'");
    }
    return found;
  }

 private:
  using Entries = std::vector<std::pair<YAML::Node, YAML::Node>>;

  // With YAML's `<<` followed: a mapping's own entries come first, and win.
  Entries entries(const YAML::Node& mapping, int depth = 0) {
    if (depth > kMergeDepthLimit) refuse(mapping, "'<<' nests too deep");
    Entries found;
    std::vector<YAML::Node> sources;
    std::set<std::string> keys;
    for (const auto& entry : mapping) {
      const std::string& key = entry.first.Scalar();
      count(entry.first, key.size() + entry.second.Scalar().size());
      if (!keys.insert(key).second) refuse(entry.first, fmt::format("'{}' is given twice", key));
      if (!is_plain_text(key) || !is_plain_text(entry.second.Scalar())) refuse(entry.first, "it is not UTF-8 text");
      if (key != "<<") {
        found.emplace_back(entry.first, entry.second);
      } else if (entry.second.IsSequence()) {
        for (const YAML::Node& source : entry.second) sources.push_back(source);
      } else {
        sources.push_back(entry.second);
      }
    }
    for (const YAML::Node& source : sources) {
      count(source, 0);
      if (!source.IsMap()) refuse(source, "'<<' takes a mapping, or a list of them");
      for (const auto& [key, value] : entries(source, depth + 1)) {
        if (keys.insert(key.Scalar()).second) found.emplace_back(key, value);
      }
    }
    return found;
  }

  void count(const YAML::Node& where, std::size_t bytes) {
    bytes_ += bytes;
    if (++entries_ > kEntryLimit || bytes_ > kExpandedBytesLimit) {
      refuse(where, "with its aliases spelled out, the file has over a million entries or 64 MiB");
    }
  }

  Section section(const YAML::Node& node, std::string_view name, const std::vector<std::string_view>& keys) {
    if (!node.IsMap()) return {node, name, keys};
    const Entries all = entries(node);
    if (!node["<<"]) return {node, name, keys};
    YAML::Node merged(YAML::NodeType::Map);
    for (const auto& [key, value] : all) merged.force_insert(key, value);
    return {merged, name, keys};
  }

  static YAML::Node list(const Section& section, const char* key) {
    const YAML::Node found = section.child(key).value_or(YAML::Node(YAML::NodeType::Sequence));
    if (!found.IsSequence()) refuse(found, fmt::format("'{}' must be a list", key));
    return found;
  }

  // Of labels or annotations.
  Entries pairs(const Section& section, const char* key) {
    const std::optional<YAML::Node> mapping = section.child(key);
    if (!mapping) return {};
    if (!mapping->IsMap()) refuse(*mapping, fmt::format("'{}' must be a mapping", key));
    Entries found = entries(*mapping);
    for (const auto& [name, value] : found) {
      if (name.Scalar().empty() || (name.Scalar() == promql::kMetricName && std::string_view(key) == "labels")) {
        refuse(name, fmt::format("'{}' cannot be a name in '{}'", name.Scalar(), key));
      }
      if (value.IsMap() || value.IsSequence()) {
        refuse(name, fmt::format("'{}' must be text; put quotes around one that begins with {{ or [", name.Scalar()));
      }
    }
    return found;
  }

  static TemplateMap templates(const Entries& pairs, std::string_view kind) {
    TemplateMap found;
    for (const auto& [name, text] : pairs) {
      found.insert_or_assign(name.Scalar(), about(fmt::format("{} '{}'", kind, name.Scalar()), name,
                                                  [&] { return Template(text.Scalar()); }));
    }
    return found;
  }

  RuleGroup group(const YAML::Node& node) {
    const Section fields = section(node, "a group", {"name", "interval", "limit", "query_offset", "labels", "rules"});
    const Millis interval = span_of(fields, "interval").value_or(0);
    const auto limit = fields.read("limit", "a whole number", [](const YAML::Node& value) {
      std::int64_t number = 0;
      return absl::SimpleAtoi(value.Scalar(), &number) ? std::optional(number) : std::nullopt;
    });
    RuleGroup found{.file = file_,
                    .name = fields.text("name").value_or(""),
                    .timing = {interval != 0 ? interval : defaults_.interval,
                               span_of(fields, "query_offset").value_or(defaults_.query_offset)},
                    .limit = static_cast<std::size_t>(std::max<std::int64_t>(limit.value_or(0), 0))};
    if (found.name.empty()) refuse(node, "it needs a 'name'");
    for (const YAML::Node& entry : list(fields, "rules")) {
      found.rules.push_back(about("rule" + name_in(entry, {"record", "alert"}), entry,
                                  [&] { return rule(entry, pairs(fields, "labels")); }));
    }
    return found;
  }

  Expression expression(const YAML::Node& rule, const Section& fields) const {
    const std::string text = fields.text("expr").value_or("");
    if (text.empty()) refuse(rule, "it needs an 'expr'");
    return about("expr", *fields.child("expr"), [&] {
      Expression found(text);
      const Result<void> vouched = found.doubt() ? vouch_(found) : Result<void>();
      if (!vouched) throw Failure(vouched.error());
      return found;
    });
  }

  Rule rule(const YAML::Node& node, Entries labels) {
    const Section fields =
        section(node, "a rule", {"record", "alert", "expr", "for", "keep_firing_for", "labels", "annotations"});
    const std::string record = fields.text("record").value_or("");
    const std::string alert = fields.text("alert").value_or("");
    if (record.empty() == alert.empty()) refuse(node, "it needs either 'record' or 'alert'");
    if (record.find_first_of("{}") != std::string::npos) refuse(node, "'record' is a metric's name, with no braces");
    Rule found{.kind = alert.empty() ? Rule::Kind::Recording : Rule::Kind::Alerting,
               .name = record + alert,
               .expression = expression(node, fields),
               .pending_for = span_of(fields, "for").value_or(0),
               .keep_firing_for = span_of(fields, "keep_firing_for").value_or(0),
               .annotations = templates(pairs(fields, "annotations"), "annotation")};
    for (const auto& [name, value] : pairs(fields, "labels")) labels.emplace_back(name, value);
    for (const auto& [name, value] : labels) found.labels[name.Scalar()] = value.Scalar();
    if (found.kind == Rule::Kind::Alerting) {
      found.label_templates = templates(labels, "label");
    } else if (found.pending_for != 0 || found.keep_firing_for != 0 || !found.annotations.empty()) {
      refuse(node, "only an alert takes 'for', 'keep_firing_for' or 'annotations'");
    }
    return found;
  }

  const std::string& file_;
  const Timing defaults_;
  const Vouch& vouch_;
  std::size_t entries_ = 0;
  std::size_t bytes_ = 0;
};

// The YAML parser's own words do not point to what an editor does not show.
std::string hint_at_white_space(const std::string& text) {
  if (text.contains("\n\t")) return " (the file indents with a tab, and YAML needs spaces)";
  if (text.contains("\u00A0")) return " (the file has a no-break space, which is not white space here)";
  return text.contains('\r') && !text.contains('\n') ? " (the file's lines end in CR alone)" : "";
}

// A pattern that matches nothing stands for itself, so that opening it says what is wrong.
std::vector<std::string> files_matching(const std::string& pattern) {
  glob_t found{};
  const absl::Cleanup release = [&found] { globfree(&found); };
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only the expansion of a tilde is, which is off.
  if (glob(pattern.c_str(), 0, nullptr, &found) != 0) return {pattern};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

}  // namespace

bool Rule::may_read(const promql::Labels& series) const {
  return expression.may_read(series) ||
         std::ranges::any_of(label_templates | std::views::values, &Template::runs_queries) ||
         std::ranges::any_of(annotations | std::views::values, &Template::runs_queries);
}

std::vector<RuleGroup> parse_rule_file(const std::string& file, const std::string& text, Timing defaults,
                                       const Vouch& vouch) {
  auto groups = attempt([&] {
    return planner::read_document(text, "a rule file",
                                  [&](const YAML::Node& top) { return Reader(file, defaults, vouch).groups(top); });
  });
  if (!groups) fail(ErrorCode::Corrupt, file + ", " + groups.error().message + hint_at_white_space(text));
  return *std::move(groups);
}

std::vector<RuleGroup> read_rule_files(const std::vector<std::string>& patterns, Timing defaults, const Vouch& vouch) {
  std::vector<RuleGroup> groups;
  std::set<std::pair<dev_t, ino_t>> seen;
  for (const std::string& pattern : patterns) {
    for (const std::string& path : files_matching(pattern)) {
      const File file(path, O_RDONLY | O_NONBLOCK);
      const struct stat status = file.status();
      if (!seen.emplace(status.st_dev, status.st_ino).second) continue;
      if (!S_ISREG(status.st_mode))
        fail(ErrorCode::InvalidArgument, path + " is not a file; try a pattern like 'DIR/*.yml'");
      const auto size = static_cast<std::size_t>(status.st_size);
      if (size > kFileBytesLimit) fail(ErrorCode::TooLarge, path + " is larger than 16 MiB");
      std::vector<RuleGroup> own = parse_rule_file(path, file.read(0, size), defaults, vouch);
      if (own.empty()) spdlog::warn("{} has no rules", path);
      groups.append_range(own | std::views::as_rvalue);
      if (groups.size() > kGroupLimit)
        fail(ErrorCode::TooLarge, fmt::format("there are over {} rule groups", kGroupLimit));
    }
  }
  return groups;
}

}  // namespace precis::rules
