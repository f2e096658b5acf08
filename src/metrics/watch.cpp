#include "metrics/watch.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "metrics/victoria.h"

namespace precis::metrics {
namespace {

// An append keeps the limit that held when it began, and the newest time moves on before it commits.
constexpr Millis kCommitMargin = kMinute;
constexpr auto kLookPatience = std::chrono::seconds(15);
constexpr auto kVictoriaSettling = std::chrono::seconds(15);
constexpr auto kProfileLifeWithoutSignals = std::chrono::minutes(1);
constexpr Clock::duration kFirstPause = std::chrono::milliseconds(250);
constexpr Clock::duration kLongestPause = std::chrono::minutes(1);

// An empty head shows the least 64-bit number.
Time time_of(double gauge) {
  return std::abs(gauge) < static_cast<double>(kLatest) ? static_cast<Time>(gauge) : kEarliest;
}

}  // namespace

std::shared_ptr<const Sighting> Watch::cached(Instant not_before) {
  const std::scoped_lock lock(mutex_);
  if (refusal_ && Clock::now() < refused_until_) throw Failure(*refusal_);
  return !refusal_ && sighting_ && sighting_->began >= not_before ? sighting_ : nullptr;
}

std::shared_ptr<const Sighting> Watch::look(Instant not_before, const Cancellation& cancellation) {
  if (auto sighting = cached(not_before)) return sighting;
  const auto turn = cancellation.lock(looking_);
  if (auto sighting = cached(not_before)) return sighting;

  Result<Sighting> sighting = attempt([&] { return look_again(cancellation.within(kLookPatience)); });
  const std::scoped_lock lock(mutex_);
  // A refusal stands for longer each time, so that forwarding everything costs the upstream nothing extra.
  if (!sighting && sighting.error().code == ErrorCode::Unsupported) {
    if (!refusal_) spdlog::info("forwarding queries: {}", sighting.error().message);
    refusal_pause_ = refusal_ ? std::min(2 * refusal_pause_, kLongestPause) : kFirstPause;
    refusal_ = sighting.error();
    refused_until_ = Clock::now() + refusal_pause_;
  }
  sighting_ = std::make_shared<const Sighting>(value_or_fail(std::move(sighting)));
  refusal_.reset();
  return sighting_;
}

std::optional<Signals> Watch::read_signals(const Cancellation& cancellation) {
  const Result<std::string> page = attempt([&] { return upstream_.get("/metrics", cancellation).body.start; });
  if (!page && page.error().code != ErrorCode::Unsupported) throw Failure(page.error());
  const VictoriaPage victoria = page ? parse_victoria_page(*page) : VictoriaPage{};
  victoria_flags_ = victoria.flags;
  const std::optional<Signals> signals = page && !victoria.flags ? parse_signals(*page) : victoria.signals;
  // A start time that comes back belongs to one of several servers behind one address.
  const bool several = signals && former_start_times_.contains(signals->start_time);
  if (signals && signals_ && signals->start_time != signals_->start_time)
    former_start_times_.insert(signals_->start_time);
  if (signals && !several) return signals;
  if (settings_.allowed_lateness) return std::nullopt;
  std::string cause = page ? "the upstream is not recognised: its /metrics are not Prometheus's" : page.error().message;
  if (victoria.flags) cause = "this VictoriaMetrics does not reset its cache after a late write";
  if (several) cause = "several servers answer at the upstream's address";
  fail(ErrorCode::Unsupported, cause + ", so precis cannot see when old data changes; see --allowed-lateness");
}

Sighting Watch::look_again(const Cancellation& cancellation) {
  Sighting next = sighting_ ? *sighting_ : Sighting{};
  next.began = Clock::now();
  const std::optional<Signals> signals = read_signals(cancellation);
  const bool comparable = signals && signals_;

  const bool same_profile =
      comparable ? signals->start_time == signals_->start_time && signals->reload_time == signals_->reload_time
                 : !signals && next.began < profiled_at_ + kProfileLifeWithoutSignals;
  bool changed = comparable ? history_may_differ(*signals_, *signals) : signals.has_value() != signals_.has_value();
  if (!next.profile || !same_profile) {
    Profile profile = signals && !victoria_flags_ ? learn_prometheus(upstream_, cancellation)
                                                  : learn_any_server(upstream_, victoria_flags_, cancellation);
    if (!next.profile || profile != *next.profile) {
      next.profile = std::make_shared<const Profile>(std::move(profile));
      ++next.profile_epoch;
      changed = true;
    }
    profiled_at_ = next.began;
  }
  // VictoriaMetrics may reset its cache before the late samples can be found, and gives no second sign.
  if (changed && comparable && victoria_flags_) unsettled_until_ = next.began + kVictoriaSettling;
  changed = changed || (changed_at_ < unsettled_until_ &&
                        next.began >= std::min(changed_at_ + (kVictoriaSettling / 3), unsettled_until_));
  if (changed) changed_at_ = next.began;
  next.history_epoch += changed ? 1 : 0;
  next.out_of_order_epoch += comparable && signals->out_of_order != signals_->out_of_order ? 1 : 0;
  meters_.rechecks += changed && sighting_ ? 1 : 0;

  next.newest = signals ? time_of(signals->newest) : wall_time();
  next.sealed_before = settings_.allowed_lateness ? std::min(next.newest, wall_time()) - *settings_.allowed_lateness
                                                  : next.newest - next.profile->append_window - kCommitMargin;
  const bool settled = signals && signals->open_appends == 0 && signals->appended > 0;
  next.settled_appends = settled ? std::optional(signals->appended) : std::nullopt;
  next.is_watched = signals.has_value();
  next.signals = changed_at_ < unsettled_until_ ? std::nullopt : signals;
  signals_ = signals;
  return next;
}

}  // namespace precis::metrics
