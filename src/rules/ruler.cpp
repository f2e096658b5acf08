#include "rules/ruler.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <list>

#include "metrics/scheduler.h"
#include "rules/json.h"
#include "rules/notifier.h"
#include "rules/running_group.h"

namespace precis::rules {
namespace {

// For what is asked of either end while rules load or stop.
constexpr auto kCheckLimit = std::chrono::seconds(5);

Site site_of(const Options& options) {
  Site site{.external_url = options.external_url.substr(0, options.external_url.find_last_not_of('/') + 1)};
  if (!site.external_url.empty() && !Credentials(site.external_url, "", "--external-url").empty()) {
    fail(ErrorCode::InvalidArgument, "--external-url goes into alerts, so it must not hold credentials");
  }
  for (const std::string_view pair : options.external_labels) {
    const std::string_view name = pair.substr(0, pair.find('='));
    if (!promql::is_plain_label_name(name) || name.size() + 1 >= pair.size()) {
      fail(ErrorCode::InvalidArgument, fmt::format("--external-label: '{}' is not NAME=VALUE", pair));
    }
    site.external_labels = site.external_labels.with(name, pair.substr(name.size() + 1));
  }
  return site;
}

AlertSettings alerting_of(const Options& options) {
  const AlertSettings defaults;
  return {options.resend_delay.value_or(defaults.resend_delay),
          options.outage_tolerance.value_or(defaults.outage_tolerance),
          options.grace_period.value_or(defaults.grace_period)};
}

Timing timing_of(const Options& options) {
  if (options.interval == 0) fail(ErrorCode::InvalidArgument, "--rules-interval must be more than zero");
  return {options.interval.value_or(Timing().interval), options.query_offset.value_or(0)};
}

// The query end judges what precis's parser cannot, in 1970, where there is no data. While it is away, what merely lies
// beyond precis's engine gets the benefit of the doubt.
Vouch vouch_through(const Query& query) {
  return [&query, is_away = false](const Expression& expression) mutable -> Result<void> {
    if (!is_away) {
      metrics::QueryRequest request = expression.request(0, Clock::now());
      request.is_check = true;
      const Result<void> answered = attempt(
          [&] { samples_of(value_or_fail(query(request, Cancellation().within(kCheckLimit))), 0, Histograms::AsNaN); });
      is_away = !answered && answered.error().code == ErrorCode::Unavailable;
      if (!is_away) return answered;
    }
    if (expression.doubt()->code == ErrorCode::Unsupported) return {};
    return std::unexpected(*expression.doubt());
  };
}

}  // namespace

class Ruler::Groups {
 public:
  Groups(const Options& options, Query query, Write write)
      : surroundings{std::move(query), std::move(write), std::bind_front(&Groups::notify, this), site_of(options),
                     alerting_of(options)},
        patterns_(options.files),
        defaults_(timing_of(options)) {
    for (const std::string& url : options.alertmanagers) {
      notifiers_.emplace_back(
          Endpoint::at(url, "/api/v2/alerts", options.alertmanager_headers_file, options.ca_file, "--alertmanager"),
          surroundings.counters);
    }
    std::vector<RuleGroup> groups = read();
    const Result<void> writable = surroundings.write({}, Cancellation().within(kCheckLimit));
    if (!writable && writable.error().code == ErrorCode::Unsupported) {
      fail(ErrorCode::Unsupported, "rules cannot be recorded: " + writable.error().message);
    }
    install(std::move(groups));
  }
  Groups(const Groups&) = delete;
  Groups& operator=(const Groups&) = delete;
  // Samples that still wait get a last try.
  ~Groups() {  // NOLINT(bugprone-exception-escape): a write returns its errors.
    for (const auto& group : running_) group->request_stop();
    Counters& counters = surroundings.counters;
    const std::uint64_t dropped_before = counters.samples_dropped;
    const Cancellation limited = Cancellation().within(kCheckLimit);
    for (const auto& group : running_) {
      Writer writer = group->stop().writer;
      writer.write({}, surroundings, limited);
      writer.give_up_before(kLatest, counters);
    }
    if (const std::uint64_t dropped = counters.samples_dropped - dropped_before; dropped > 0)
      spdlog::warn("{} samples of rules could not be written before stopping", dropped);
  }

  void reload() {
    const std::scoped_lock turn(reloading_);
    install(read());
  }

  std::vector<GroupStatus> statuses() const {
    const std::scoped_lock lock(mutex_);
    std::vector<GroupStatus> found;
    for (const auto& group : running_) found.push_back(group->status());
    return found;
  }

  Surroundings surroundings;

 private:
  std::vector<RuleGroup> read() const {
    return read_rule_files(patterns_, defaults_, vouch_through(surroundings.query));
  }

  // A group that has not changed is not interrupted.
  void install(std::vector<RuleGroup> groups) {
    announce(groups);
    const auto key_of = [](const RuleGroup& group) { return std::pair(group.file, group.name); };
    std::map<std::pair<std::string, std::string>, std::shared_ptr<RunningGroup>> old;
    for (const auto& group : running_) {
      old[key_of(group->definition())] = group;
      if (!std::ranges::contains(groups, group->definition())) group->request_stop();
    }
    std::vector<std::shared_ptr<RunningGroup>> next;
    for (RuleGroup& group : groups) {
      const auto same_name = old.extract(key_of(group));
      if (same_name && same_name.mapped()->definition() == group) {
        next.push_back(same_name.mapped());
      } else {
        auto earlier = same_name ? std::optional(same_name.mapped()->stop()) : std::nullopt;
        next.push_back(std::make_shared<RunningGroup>(std::move(group), std::move(earlier), surroundings));
      }
    }
    for (const auto& [key, group] : old) retire(group->stop());
    const std::scoped_lock lock(mutex_);
    running_ = std::move(next);
  }

  void announce(const std::vector<RuleGroup>& groups) const {
    std::size_t rules = 0;
    bool has_alerts = false;
    for (const RuleGroup& group : groups) {
      rules += group.rules.size();
      has_alerts = has_alerts || std::ranges::contains(group.rules, Rule::Kind::Alerting, &Rule::kind);
    }
    spdlog::info("evaluating {} rules in {} groups", rules, groups.size());
    if (has_alerts && notifiers_.empty()) spdlog::warn("alerts are sent nowhere: there is no --alertmanager");
  }

  // The markers wait for two intervals. By then a renamed group has written its series again, and they are refused.
  void retire(GroupState state) {
    const Timing timing = state.status.group->timing;
    for (RuleMemory& memory : state.memories) state.orphans.merge(memory.written);
    const Time now = wall_time() + 1 - timing.query_offset;
    retirements_.at(Clock::now() + clock_span(std::min(2 * timing.interval, kDay)),
                    [this, markers = stale_markers(state.orphans, now),
                     writer = std::move(state.writer)](const Cancellation& stopping) mutable {
                      writer.write(markers, surroundings, stopping);
                      writer.give_up_before(kLatest, surroundings.counters);
                    });
  }

  void notify(const Rule& rule, std::vector<Notice> notices) {
    if (notices.empty()) return;
    const Site& site = surroundings.site;
    const std::string link = site.external_url.empty() ? "" : site.external_url + table_link(rule.expression.text());
    std::vector<std::string> alerts;
    for (Notice& notice : notices) {
      for (const auto [name, value] : site.external_labels) {
        if (notice.labels.get(name).empty()) notice.labels = notice.labels.with(name, value);
      }
      alerts.push_back(notice_json(notice, link));
    }
    for (Notifier& notifier : notifiers_) notifier.add(alerts);
  }

  const std::vector<std::string> patterns_;
  const Timing defaults_;
  std::list<Notifier> notifiers_;
  metrics::Scheduler retirements_{1};
  std::mutex reloading_;
  mutable std::mutex mutex_;  // Guards the list, which changes only under `reloading_` too.
  std::vector<std::shared_ptr<RunningGroup>> running_;
};

Ruler::Ruler(const Options& options, Query query, Write write)
    : groups_(std::make_unique<Groups>(options, std::move(query), std::move(write))) {}

Ruler::~Ruler() = default;

void Ruler::reload() { groups_->reload(); }

const Counters& Ruler::counters() const { return groups_->surroundings.counters; }

std::string Ruler::rules_json() const { return rules::rules_json(groups_->statuses()); }

}  // namespace precis::rules
