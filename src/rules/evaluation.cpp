#include "rules/evaluation.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "promql/printer.h"
#include "promql/value.h"
#include "rules/unicode.h"

namespace precis::rules {
namespace {

// What an alert reads may itself be recorded, and so be missing from its first answer.
constexpr int kAnswersThatRestore = 2;
constexpr auto kWriteLimitWhenStopping = std::chrono::seconds(2);
// Newer samples wait behind older ones, so a batch on which the receiver always fails must not wait for long.
constexpr Millis kLongestOutage = 15 * kMinute;

[[noreturn]] void duplicate(const promql::Labels& labels) {
  promql::Matchers matchers;
  for (const auto [name, value] : labels) matchers.push_back({.name = std::string(name), .value = std::string(value)});
  fail(ErrorCode::InvalidArgument, "with the rule's labels, two series of its result are both " + print(matchers));
}

class Evaluation {
 public:
  Evaluation(GroupState& state, Time now, Surroundings& surroundings, const Cancellation& cancellation)
      : state_(state),
        group_(*state.status.group),
        now_(now),
        data_time_(now - group_.timing.query_offset),
        around_(surroundings),
        cancellation_(cancellation) {}

  void run() {
    for (std::size_t index = 0; index < group_.rules.size() && !is_stopping(); ++index) run(index);
    flush();
    if (!is_stopping()) retire_orphans();
    state_.writer.give_up_before(data_time_ - kLongestOutage, around_.counters);
  }

 private:
  // The samples of one rule, followed by its stale markers.
  struct Output {
    std::size_t rule;
    std::size_t end;  // In `unwritten_`.
  };

  bool is_stopping() const {
    return !attempt([&] { cancellation_.check(); });
  }

  void run(std::size_t index) {
    const Rule& rule = group_.rules[index];
    const Instant began = Clock::now();
    const Time began_at = wall_time();
    const Result<Samples> samples = attempt([&] {
      await_inputs(rule);
      return rule.kind == Rule::Kind::Recording ? record(index) : alert(index);
    });
    if (!samples && samples.error().code == ErrorCode::Cancelled) return;
    RuleStatus& status = state_.status.rules[index];
    status.last = {began_at, Clock::now() - began};
    status.error.clear();
    ++around_.counters.evaluations;
    if (samples) return queue(index, *samples);
    note_failure(index, samples.error());
  }

  void note_failure(std::size_t index, const Error& error) {
    state_.status.rules[index].error = error.message;
    ++around_.counters.failures;
    spdlog::warn("{}, group '{}', rule '{}' failed: {}", group_.file, http::printable(group_.name),
                 http::printable(group_.rules[index].name), http::printable(error.message));
  }

  // Writes wait until a rule reads them. Until then, all rules share the reads that began with this evaluation.
  void await_inputs(const Rule& rule) {
    const auto is_input = [&](const Sample& sample) { return rule.may_read(sample.labels); };
    if (std::ranges::any_of(unwritten_, is_input)) flush();
    if (std::ranges::any_of(lost_, is_input)) {
      fail(ErrorCode::Unavailable, "it reads what an earlier rule of its group could not write");
    }
    if (std::ranges::none_of(unseen_, is_input)) return;
    not_before_ = written_at_;
    unseen_.clear();
  }

  Reply ask(const metrics::QueryRequest& request) const { return value_or_fail(around_.query(request, cancellation_)); }

  Samples result_of(std::size_t index, Histograms histograms) {
    std::optional<Route>& route = state_.status.rules[index].route;
    std::optional<Reply>& constant = state_.memories[index].constant;
    const Expression& expression = group_.rules[index].expression;
    metrics::QueryRequest request = expression.request(data_time_, not_before_);
    request.look_not_before = began_;
    request.every = group_.timing.interval;
    route.reset();
    const Reply reply = constant ? *constant : ask(request);
    if (expression.is_constant() && !constant) constant = Reply{reply.body, {metrics::Execution::Raw}};
    route = reply.route;
    around_.counters.from_summaries += route->execution == metrics::Execution::Summary ? 1 : 0;
    around_.counters.forwarded += route->execution == metrics::Execution::Forwarded ? 1 : 0;
    return samples_of(reply, data_time_, histograms);
  }

  Samples record(std::size_t index) {
    const Rule& rule = group_.rules[index];
    Samples samples = result_of(index, Histograms::Refuse);
    std::set<std::string_view> seen;
    for (Sample& sample : samples) {
      sample.labels = sample.labels.with(promql::kMetricName, rule.name);
      for (const auto& [name, value] : rule.labels) sample.labels = sample.labels.with(name, value);
      if (!seen.insert(sample.labels.bytes()).second) duplicate(sample.labels);
    }
    if (group_.limit != 0 && samples.size() > group_.limit) {
      fail(ErrorCode::TooLarge,
           fmt::format("its {} series exceed the group's limit of {}", samples.size(), group_.limit));
    }
    return samples;
  }

  Samples alert(std::size_t index) {
    const Rule& rule = group_.rules[index];
    AlertMap present;
    for (const Sample& sample : result_of(index, Histograms::AsNaN)) {
      promql::Labels labels = sample.labels.without_name();
      for (const auto& [name, text] : rule.label_templates) labels = labels.with(name, expand(rule, text, sample));
      labels = labels.with(kAlertName, rule.name);
      const auto [entry, is_new] = present.try_emplace(labels, Alert{.value = sample.value, .active_at = now_});
      if (!is_new) duplicate(labels);
      for (const auto& [name, text] : rule.annotations) entry->second.annotations[name] = expand(rule, text, sample);
    }
    Alerts& alerts = state_.status.rules[index].alerts;
    int& answers = state_.memories[index].answers;
    if (answers < kAnswersThatRestore) {
      restore(index, present);
      ++answers;
    }
    alerts.update(rule, std::move(present), now_, group_.limit);
    around_.notify(rule, alerts.take_due(now_, group_.timing.interval, around_.alerting));
    return alerts.series(data_time_);
  }

  // As in Prometheus, an alert goes out even if a template fails.
  std::string expand(const Rule& rule, const Template& text, const Sample& sample) {
    const auto query = [this](const std::string& promql) { return template_query(promql); };
    const Result<std::string> expanded = attempt([&] { return text.expand({sample, around_.site, now_, query}); });
    if (!expanded && expanded.error().code == ErrorCode::Cancelled) throw Failure(expanded.error());
    if (!expanded) ++around_.counters.template_failures;
    if (!expanded && warned_.insert(&text).second) {
      spdlog::warn("{}, rule '{}': a template failed: {}", group_.file, http::printable(rule.name),
                   http::printable(expanded.error().message));
    }
    // Slicing can cut a letter in two.
    std::u32string letters =
        unicode::decode(expanded ? *expanded : "<error expanding template: " + expanded.error().message + ">");
    std::ranges::replace(letters, U'\0', U'\uFFFD');
    return unicode::encode(letters);
  }

  // Many alerts of a rule may ask the same.
  Samples template_query(const std::string& promql) {
    const auto [entry, is_new] = template_results_.try_emplace({promql, not_before_});
    if (is_new) {
      entry->second = attempt(
          [&] { return samples_of(ask(Expression(promql).request(now_, not_before_)), now_, Histograms::AsNaN); });
    }
    return value_or_fail(entry->second);
  }

  // Gives new alerts the time that they had spent pending, from the ALERTS_FOR_STATE of an earlier run.
  void restore(std::size_t index, AlertMap& present) {
    const Rule& rule = group_.rules[index];
    const AlertSettings& settings = around_.alerting;
    const auto is_known = [&](const auto& entry) { return state_.status.rules[index].alerts.is_active(entry.first); };
    if (rule.pending_for == 0 || rule.pending_for < settings.grace_period || settings.outage_tolerance == 0) return;
    if (std::ranges::all_of(present, is_known)) return;
    const std::string selector = promql::print(
        promql::Matchers{{.name = std::string(promql::kMetricName), .value = std::string(kSavedStateMetric)},
                         {.name = std::string(kAlertName), .value = rule.name}});
    const Result<void> restored = attempt([&] {
      const std::map<promql::Labels, Time> saved_at = times_given_by("timestamp(" + selector + ")");
      for (const auto& [labels, active_at] : times_given_by(selector)) {
        const auto alert = present.find(labels);
        if (alert == present.end() || !saved_at.contains(labels)) continue;
        alert->second.active_at = restored_active_at(active_at, saved_at.at(labels) + group_.timing.query_offset, now_,
                                                     rule.pending_for, settings);
      }
    });
    if (restored) return;
    cancellation_.check();
    spdlog::warn("{}, rule '{}': its alerts start afresh: {}", group_.file, http::printable(rule.name),
                 http::printable(restored.error().message));
  }

  // Looking back as far as an outage may last, where a range would hide the stale marker of an alert that had ended.
  std::map<promql::Labels, Time> times_given_by(std::string promql) const {
    metrics::QueryRequest request = Expression(std::move(promql)).request(now_, not_before_);
    request.lookback = around_.alerting.outage_tolerance;
    std::map<promql::Labels, Time> times;
    for (const Sample& sample : samples_of(ask(request), now_, Histograms::AsNaN)) {
      if (std::abs(sample.value) < seconds(kLatest))
        times[sample.labels.without_name()] = std::llround(sample.value * 1000);
    }
    return times;
  }

  void queue(std::size_t index, const Samples& samples) {
    SeriesSet gone = state_.memories[index].written;
    for (const Sample& sample : samples) gone.erase(sample.labels);
    unwritten_.append_range(samples);
    unwritten_.append_range(stale_markers(gone, data_time_));
    outputs_.push_back({index, unwritten_.size()});
  }

  void flush() {
    const Samples samples = std::exchange(unwritten_, {});
    // What has been computed is still written when the group stops, so that a reload leaves no gap.
    std::optional<Instant> stopped_at;
    const Cancellation patient([&] {
      if (!stopped_at && is_stopping()) stopped_at = Clock::now();
      return stopped_at && Clock::now() > *stopped_at + kWriteLimitWhenStopping;
    });
    const Writer::Errors errors = state_.writer.write(samples, around_, patient);
    written_at_ = Clock::now();
    std::size_t next = 0;
    for (const Output& output : std::exchange(outputs_, {})) {
      std::optional<Error> failure;
      for (; next < output.end; ++next) {
        if (!settle(samples[next], errors[next], state_.memories[output.rule].written)) failure = errors[next];
      }
      if (failure) note_failure(output.rule, {failure->code, "writing its result: " + failure->message});
    }
  }

  // Says whether all is well, as it is after a stale marker that was refused.
  bool settle(const Sample& sample, const std::optional<Error>& error, SeriesSet& written) {
    const bool is_marker = promql::is_absent(sample.value);
    const bool is_lost = error && error->code != ErrorCode::InvalidArgument;
    (is_lost ? lost_ : unseen_).push_back(sample);
    // A write that got no answer may have been made, or may yet be.
    if (!is_marker && (!error || is_lost)) written.insert(sample.labels);
    if (is_marker && !is_lost) written.erase(sample.labels);
    return !error || (is_marker && !is_lost);
  }

  void retire_orphans() {
    for (const RuleMemory& memory : state_.memories) {
      std::erase_if(state_.orphans, [&](const promql::Labels& series) { return memory.written.contains(series); });
    }
    const Samples markers = stale_markers(state_.orphans, data_time_);
    if (markers.empty()) return;
    const Writer::Errors errors = state_.writer.write(markers, around_, cancellation_);
    for (std::size_t index = 0; index < markers.size(); ++index) settle(markers[index], errors[index], state_.orphans);
  }

  GroupState& state_;
  const RuleGroup& group_;
  const Time now_;
  const Time data_time_;
  Surroundings& around_;
  const Cancellation& cancellation_;

  const Instant began_ = Clock::now();
  Instant not_before_ = began_;
  Instant written_at_;
  Samples unwritten_;
  std::vector<Output> outputs_;
  Samples unseen_;  // Written since `not_before_`.
  Samples lost_;
  std::map<std::pair<std::string, Instant>, Result<Samples>> template_results_;
  std::set<const Template*> warned_;
};

}  // namespace

void evaluate_group(GroupState& state, Time now, Surroundings& surroundings, const Cancellation& cancellation) {
  const Instant began = Clock::now();
  const Time began_at = wall_time();
  Evaluation(state, now, surroundings, cancellation).run();
  state.status.last = {began_at, Clock::now() - began};
}

Samples stale_markers(const SeriesSet& series, Time time) {
  Samples markers;
  for (const promql::Labels& labels : series) markers.push_back({labels, time, promql::kAbsent});
  return markers;
}

}  // namespace precis::rules
