#include "metrics/saved_tenant.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/archive.h"
#include "metrics/kept_steps.h"
#include "metrics/panes.h"

namespace precis::metrics {
namespace {

using State = TrackedQuery::State;

struct SavedPlan {
  summary::AccuracyTarget accuracy;
  Millis range;
  planner::QueryPlan plan;
  std::vector<std::pair<planner::Volume, planner::Volume>> volumes;
};

struct SavedQuery {
  std::string text;
  Times times;
  summary::AccuracyTarget accuracy;
  std::vector<std::pair<Time, Time>> arrivals;  // When, by the wall clock, and with which end.
  std::vector<SavedPlan> plans;
};

// On which the sealed state rests.
struct Grounds {
  Signals signals;
  std::optional<Millis> allowed_lateness;
};

SavedQuery saved_form(TrackedQuery& query) {
  return query.with_state([&](const State& state) {
    SavedQuery saved{query.compiled->text, state.times, state.accuracy, state.rhythm.by_wall_clock(), {}};
    for (const std::shared_ptr<const Planned>& planned : state.planned) {
      if (!planned) continue;
      saved.plans.push_back({planned->query.accuracy, planned->range, planned->plan, {}});
      for (const Planned::Read& read : planned->reads) saved.plans.back().volumes.emplace_back(read.scanned, read.own);
    }
    return saved;
  });
}

void resume(const SavedQuery& saved, Runner& runner, Tenant& tenant, const Sighting& sighting) {
  const auto query = runner.track(tenant, {.query = saved.text, .times = saved.times}, sighting.profile);
  query->with_state([&](State& state) {
    state.times = saved.times;
    state.accuracy = saved.accuracy;
    state.range_asked_at = Clock::now();
    for (const auto& [when, end] : saved.arrivals) {
      if (when < wall_time()) state.rhythm.arrive(Clock::now() - clock_span(wall_time() - when), end);
    }
  });
  // A workload may have been edited since, and then it decides.
  if (query->declared != nullptr && query->declared->pin.any()) return;
  for (const SavedPlan& plan : saved.plans) {
    Planned planned = Planning::resumed(*query, plan.range, saved.times.step, plan.accuracy, plan.plan);
    for (auto [read, volumes] : std::views::zip(planned.reads, plan.volumes))
      std::tie(read.scanned, read.own) = volumes;
    query->with_state(
        [&](State& state) { state.planned_for(plan.accuracy) = std::make_shared<const Planned>(std::move(planned)); });
  }
}

// Unset if a source was not saved.
std::optional<std::vector<std::size_t>> places_of(const DerivedStore::Entry& entry, std::span<const FeedId> saved) {
  std::vector<std::size_t> places;
  for (const auto& source : entry.sources) {
    const std::shared_ptr<SeriesStore> alive = source.lock();
    if (!alive || !std::ranges::contains(saved, alive->id())) return std::nullopt;
    places.push_back(static_cast<std::size_t>(std::ranges::find(saved, alive->id()) - saved.begin()));
  }
  return places;
}

void save_data(ArchiveWriter& archive, Tenant& tenant, const Sighting& sighting) {
  // In the order in which an evaluation takes them.
  auto feeds = tenant.all_feeds();
  std::ranges::sort(feeds, {}, [](const auto& entry) { return entry.second->id(); });
  std::vector<std::shared_lock<std::shared_timed_mutex>> locks;
  for (const auto& [key, feed] : feeds) locks.push_back(feed->lock());

  std::vector<FeedId> saved;
  for (const auto& [key, feed] : feeds) {
    if (!feed->is_as_of(sighting)) continue;
    archive(true, key, *feed);
    saved.push_back(feed->id());
  }
  archive(false);

  for (const DerivedStore::Entry& entry : tenant.derived.entries()) {
    const auto places = places_of(entry, saved);
    if (!places) continue;
    if (auto* panes = dynamic_cast<Panes*>(entry.state.get())) {
      archive(true, entry.name, *places, std::optional(panes->choice));
      panes->save(archive);
    }
    if (auto* steps = dynamic_cast<KeptSteps*>(entry.state.get());
        steps && entry.profile_epoch == sighting.profile_epoch) {
      archive(true, entry.name, *places, std::optional<planner::Choice>());
      steps->save(archive);
    }
  }
  archive(false);
}

void load_data(ArchiveReader& archive, Runner& runner, Tenant& tenant, const Sighting& sighting,
               bool took_out_of_order) {
  const Instant until = Clock::now() + TrackedQuery::kLeastPatience;
  std::vector<std::shared_ptr<SeriesStore>> feeds;
  while (archive.take<bool>()) {
    const auto key = archive.take<std::string>();
    const std::shared_ptr<Feed> feed = tenant.feed(key, parse_selector(key, sighting.profile->dialect));
    feed->restore(archive, sighting, took_out_of_order, until);
    feeds.push_back(feed);
  }
  while (archive.take<bool>()) {
    auto [name, places, choice] =
        archive.take<std::tuple<std::string, std::vector<std::size_t>, std::optional<planner::Choice>>>();
    std::vector<std::shared_ptr<SeriesStore>> sources;
    std::vector<FeedId> ids;
    for (const std::size_t place : places) {
      ArchiveReader::require(place < feeds.size());
      ids.push_back(sources.emplace_back(feeds[place])->id());
    }
    ArchiveReader::require(!sources.empty());
    const auto lock = sources.front()->lock();
    std::shared_ptr<Derived> state;
    if (choice) {
      const std::shared_ptr<Panes> panes = Panes::create(*choice, runner.meters);
      panes->load(archive, sources.front()->table(), until);
      state = panes;
    } else {
      state = KeptSteps::load(archive, ids, runner.settings, runner.meters);
    }
    tenant.derived.find_or_make(std::move(name), choice ? 0 : sighting.profile_epoch, sources, [&] { return state; });
  }
}

}  // namespace

void save_tenant(ArchiveWriter& archive, Runner& runner, Tenant& tenant) {
  std::vector<SavedQuery> queries;
  for (const std::shared_ptr<TrackedQuery>& query : tenant.queries()) queries.push_back(saved_form(*query));
  archive(queries);

  // After a wrong answer no state is trusted beyond this run.
  const std::shared_ptr<const Sighting> sighting = tenant.watch.last();
  const bool is_checkable = sighting && sighting->signals && runner.meters.mismatches == 0;
  archive(is_checkable);
  if (!is_checkable) return;
  archive(Grounds{*sighting->signals, runner.settings.allowed_lateness});
  save_data(archive, tenant, *sighting);
}

void load_tenant(ArchiveReader& archive, Runner& runner, Tenant& tenant, const Sighting& sighting) {
  for (const SavedQuery& saved : archive.take<std::vector<SavedQuery>>()) {
    // Another dialect may refuse it.
    std::ignore = attempt([&] { resume(saved, runner, tenant, sighting); });
  }
  const auto before = archive.take<std::optional<Grounds>>();
  const std::optional<Signals>& now = sighting.signals;
  if (!before || !now || before->allowed_lateness != runner.settings.allowed_lateness ||
      before->signals.reload_time != now->reload_time || history_may_differ(before->signals, *now)) {
    spdlog::info("reading samples anew: the upstream does not show that the saved ones still hold");
    return archive.skip_rest();
  }
  const Result<void> loaded =
      attempt([&] { load_data(archive, runner, tenant, sighting, before->signals.out_of_order != now->out_of_order); });
  if (loaded) return;
  for (const auto& [key, feed] : tenant.all_feeds()) tenant.drop_feed(key);
  throw Failure(loaded.error());
}

}  // namespace precis::metrics
