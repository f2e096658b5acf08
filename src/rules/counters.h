#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace precis::rules {

struct Counters {
  using Count = std::atomic<std::uint64_t>;

  Count evaluations;
  Count from_summaries;
  Count forwarded;
  Count failures;
  Count missed;
  Count samples_written;
  Count samples_dropped;
  Count alerts_sent;
  Count alerts_dropped;
  Count template_failures;
};

struct CounterName {
  std::string_view name;
  Counters::Count Counters::* count;
  std::string_view help;
};

// As /precis/metrics shows them, after its prefix.
inline constexpr auto kCounterNames = std::to_array<CounterName>({
    {"rule_evaluations_total", &Counters::evaluations, "Evaluations of a rule."},
    {"rule_summary_evaluations_total", &Counters::from_summaries, "Evaluations that used stored state."},
    {"rule_forwarded_evaluations_total", &Counters::forwarded, "Evaluations that the upstream computed."},
    {"rule_evaluation_failures_total", &Counters::failures, "Evaluations that failed, or were not written in full."},
    {"rule_group_iterations_missed_total", &Counters::missed, "Turns that a group skipped because it ran late."},
    {"rule_samples_written_total", &Counters::samples_written, "Samples and stale markers that the receiver took."},
    {"rule_samples_dropped_total", &Counters::samples_dropped, "Those that it refused, or that were given up."},
    {"rule_alerts_sent_total", &Counters::alerts_sent, "Alerts that were taken, counted for each Alertmanager."},
    {"rule_alerts_dropped_total", &Counters::alerts_dropped, "Those that one refused, or that did not reach it."},
    {"rule_template_failures_total", &Counters::template_failures, "Labels and annotations that failed to expand."},
});

}  // namespace precis::rules
