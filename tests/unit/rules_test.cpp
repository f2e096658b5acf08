#include <ranges>

#include "chance.h"
#include "promql/value.h"
#include "rules/evaluation.h"

namespace precis::rules {
namespace {

using Calls = std::vector<std::string>;

bool has(const std::string& text, const std::string& part) { return text.contains(part); }

std::vector<RuleGroup> parse(const std::string& text) {
  return parse_rule_file("f.yml", text, {}, [](const Expression& expression) -> Result<void> {
    return std::unexpected(*expression.doubt());
  });
}

std::string error_of(const std::string& text) {
  const auto groups = attempt([&] { return parse(text); });
  return groups ? "" : groups.error().message;
}

constexpr std::string_view kHead = "groups:\n- name: g\n  rules:\n";

std::string in_group(std::string_view rules) { return std::string(kHead).append(rules); }

TEST(RuleFile, RefusalsNameTheLineTheRuleAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"  - alert: A\n    expr: up\n    fro: 5m", "f.yml, line 6: group 'g': rule 'A': unknown key 'fro'"},
      {"  - alert: A\n    expr: up\n    for: 5", "line 6: group 'g': rule 'A': 'for' must be a duration"},
      {"  - alert: A\n    expr: up[5m]", "line 5: group 'g': rule 'A': expr: it must give an instant vector"},
      {"  - alert: A\n    expr: 'up +'", "line 5: group 'g': rule 'A': expr: parse error"},
      {"  - alert: A\n    expr: 'up # precis: max_eror=1'", "max_eror"},
      {"  - alert: A", "line 4: group 'g': rule 'A': it needs an 'expr'"},
      {"  - expr: up", "either 'record' or 'alert'"},
      {"  - {record: a, expr: up, for: 1m}", "only an alert takes"},
      {"  - {record: a, expr: up, labels: {__name__: b}}", "'__name__' cannot be a name"},
      {"  - {record: a, expr: up, labels: {b: c, b: d}}", "'b' is given twice"},
      {R"(  - {record: a, expr: up, labels: {b: "\0"}})", "not UTF-8"},
      {"  - alert: A\n    expr: up\n    labels:\n      b: {{ $value }}",
       "line 7: group 'g': rule 'A': 'b' must be text"},
      {"  - alert: A\n    expr: up\n    annotations:\n      b: '{{ toTime $value }}'",
       "line 7: group 'g': rule 'A': annotation 'b': the function 'toTime' is not supported"},
      {"  - &a {<<: *a}", "nests too deep"},
      {"\t- {record: a, expr: up}", "indents with a tab"},
      {"- name: g", "two groups are named 'g'"},
      {"---\ngroups: []", "a second document"},
  };
  for (const auto& [rules, cause] : cases) EXPECT_PRED2(has, error_of(in_group(rules)), cause) << rules;
}

TEST(RuleFile, FollowsAliasesAndMerges) {
  const Rule rule = parse(in_group("  - &base {alert: A, expr: up, for: 5m, labels: &common {a: 1, b: true}}\n"
                                   "  - {<<: *base, alert: B, labels: {b: x, <<: [*common], c: }}"))
                        .at(0)
                        .rules.at(1);
  EXPECT_EQ(rule.name, "B");
  EXPECT_EQ(rule.pending_for, 5 * kMinute);
  EXPECT_EQ(rule.labels, (TextMap{{"a", "1"}, {"b", "x"}, {"c", ""}}));
}

TEST(RuleFile, DamagedTextIsReadOrRefusedWithItsLine) {
  const std::string sound = in_group("  - &a {alert: A, expr: up, for: 5m, labels: {a: '{{ $value }}'}}\n  - <<: *a\n");
  testing::Chance chance(1);
  for (int round = 0; round < 1000; ++round) {
    std::string text = sound;
    for (int edit = 0; edit < 2; ++edit) {
      text.replace(chance.below(text.size()), chance.below(4), 1, sound[chance.below(sound.size())]);
    }
    const std::string error = error_of(text);
    EXPECT_TRUE(error.empty() || error.starts_with("f.yml, line ")) << text << error;
  }
}

Result<std::string> expand(const std::string& text) {
  const Sample sample{promql::Labels().with("a", "b"), 0, 1.5};
  return attempt([&] { return Template(text).expand({sample, {}, 0, [&](const auto&) { return Samples{sample}; }}); });
}

TEST(Template, WhatIsNotSupportedIsRefusedBeforeItRuns) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({{ define "a" }}{{ end }})", "{{define}} is not supported"},
      {R"({{ printf "%x" 1 }})", "printf's '%x' is not supported"},
      {"{{ 0x10 }}", "not a decimal number"},
      {"{{ if 1 }}{{ $a := 1 }}{{ end }}{{ $a }}", "'$a' is not defined"},
      {"{{ if 1 }}", "{{end}} is missing"},
      {"{{ end }}", "unexpected {{end}}"},
      {"{{ break }}", "outside {{range}}"},
      {"{{ $value", "not closed"},
      {"{{ $labels.a-b }}", "unexpected '-b'"},
      {"{{ " + std::string(10'000, '('), "nests deeper"},
  };
  for (const auto& [text, cause] : cases) {
    const auto parsed = attempt([&] { return Template(text); });
    EXPECT_PRED2(has, parsed ? "" : parsed.error().message, cause) << text.substr(0, 50);
  }
}

TEST(Template, WorkAndSizeAreLimited) {
  EXPECT_PRED2(has, expand("{{ range 1000000000 }}{{ end }}").error().message, "steps");
  EXPECT_PRED2(has, expand(R"({{ $a := "a" }}{{ range 99 }}{{ $a = print $a $a }}{{ end }})").error().message, "1 MiB");
  EXPECT_PRED2(has, expand(R"({{ $a := "<" }}{{ range 9999 }}{{ $a = html $a $a }}{{ end }})").error().message,
               "1 MiB");
}

TEST(Template, RandomTokensExpandOrFailCleanly) {
  const std::vector<std::string> words{
      "}}{{", "}}{{",  "}}{{ end }}{{", "if",           "else",     "with",    "range", "break",  "(",
      ")",    "|",     "$a :=",         "$a",           "$value",   "$labels", ".",     ".Value", "1",
      "-1",   "2.5",   "\"%5.1f\"",     "\"\"",         "printf",   "slice",   "index", "and",    "eq",
      "len",  "query", "first",         "reReplaceAll", "humanize", "-}}{{-"};
  testing::Chance chance(1);
  int expanded = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string text = "{{";
    for (auto left = chance.between(1, 6); left > 0; --left) text += " " + words[chance.below(words.size())];
    const Result<std::string> result = expand(text + " }}");
    EXPECT_TRUE(result || result.error().code == ErrorCode::InvalidArgument) << text;
    expanded += result ? 1 : 0;
  }
  EXPECT_GT(expanded, 100);
}

// One group, at times of the test's choosing, over ends that note their calls.
class Group : public ::testing::Test {
 protected:
  void load(std::string_view rules) {
    const auto group = std::make_shared<const RuleGroup>(parse(in_group(rules)).at(0));
    state = {{group, std::vector<RuleStatus>(group->rules.size())}, std::vector<RuleMemory>(group->rules.size())};
  }

  // A letter for each minute: in `present`, x where the rule gives a series; in the result, the alert's state, in upper
  // case if it was sent.
  std::string play(std::string_view present) {
    std::string states;
    for (const char letter : present) {
      gives_series = letter == 'x';
      const std::size_t before = notices.size();
      evaluate_group(state, now += kMinute, surroundings, {});
      const AlertMap& alerts = state.status.rules[0].alerts.all();
      const char initial = alerts.empty() ? '-' : name_of(alerts.begin()->second.state).front();
      states += notices.size() > before ? static_cast<char>(initial - 'a' + 'A') : initial;
    }
    return states;
  }

  Time now = 0;
  bool gives_series = true;
  GroupState state;
  std::vector<Notice> notices;
  Calls calls;
  std::vector<Instant> freshness;
  Surroundings surroundings{
      .query = [this](const metrics::QueryRequest& request, const Cancellation&) -> Result<Reply> {
        calls.push_back(request.query);
        freshness.push_back(*request.not_before);
        return Reply{std::string(R"({"data":{"resultType":"vector","result":[)") +
                     (gives_series ? R"({"metric":{},"value":[0,"1"]})" : "") + "]}}"};
      },
      .write = [this](std::span<const Sample> samples, const Cancellation&) -> Result<void> {
        std::string call = "write";
        for (const Sample& sample : samples) {
          call.append(promql::is_absent(sample.value) ? " -" : " ").append(sample.labels.get(promql::kMetricName));
        }
        calls.push_back(call);
        return {};
      },
      .notify = [this](const Rule&, std::vector<Notice> due) { notices.append_range(due); },
      .site = {},
      .alerting = {}};
};

TEST_F(Group, AnAlertWaitsFiresIsResentAndResolves) {
  load("  - {alert: A, expr: up, for: 2m}");
  EXPECT_EQ(play("xx.xxxxx..xxx"), "pp-ppFfFIippF");
  EXPECT_EQ(notices[1].starts_at, 6 * kMinute);
  EXPECT_EQ(notices[1].ends_at, (8 + 4) * kMinute);
  EXPECT_EQ(notices[2].ends_at, 9 * kMinute);
  EXPECT_EQ(play("................."), "IiIiIiIiIiIiIiIi-");
}

TEST_F(Group, KeepFiringForBridgesShortGaps) {
  load("  - {alert: A, expr: up, keep_firing_for: 2m}");
  EXPECT_EQ(play("x..x....x"), "FfFfFfIiF");
}

TEST_F(Group, WritesWaitForARuleThatReadsThem) {
  load("  - {record: a, expr: up}\n  - {record: b, expr: up}\n  - {record: c, expr: a}\n  - {record: d, expr: b}");
  play("x");
  EXPECT_EQ(calls, (Calls{"up", "up", "write a b", "a", "b", "write c d"}));
  EXPECT_EQ(freshness[0], freshness[1]);
  EXPECT_GT(freshness[2], freshness[1]);
  EXPECT_EQ(freshness[2], freshness[3]);
  calls.clear();
  play("..");
  EXPECT_EQ(calls, (Calls{"up", "up", "write -a -b", "a", "b", "write -c -d", "up", "up", "a", "b"}));
}

TEST_F(Group, SamplesOutlastAShortOutageAndArriveInOrder) {
  load("  - {record: a, expr: up}");
  bool is_away = true;
  std::vector<Time> minutes;
  surroundings.write = [&](std::span<const Sample> samples, const Cancellation&) -> Result<void> {
    // An error that is not tried again at once, so that the test does not wait.
    if (is_away) return std::unexpected(Error{ErrorCode::Unsupported, "status 403"});
    for (const Sample& sample : samples) minutes.push_back(sample.time / kMinute);
    return {};
  };
  play(std::string(20, 'x'));
  is_away = false;
  play("x");
  EXPECT_TRUE(std::ranges::equal(minutes, std::views::iota(5, 22))) << ::testing::PrintToString(minutes);
  EXPECT_EQ(surroundings.counters.samples_dropped, 4);
}

TEST_F(Group, OneRefusedSampleCostsNoOther) {
  Samples samples(5000);
  samples[1234].value = 1;
  surroundings.write = [](std::span<const Sample> batch, const Cancellation&) -> Result<void> {
    if (!std::ranges::contains(batch, 1.0, &Sample::value)) return {};
    return std::unexpected(Error{ErrorCode::InvalidArgument, "out of order"});
  };
  EXPECT_TRUE(state.writer.write(samples, surroundings, {})[1234]);
  state.writer.write({}, surroundings, {});
  EXPECT_EQ(surroundings.counters.samples_written, 4999);
  EXPECT_EQ(surroundings.counters.samples_dropped, 1);
}

}  // namespace
}  // namespace precis::rules
