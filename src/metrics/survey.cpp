#include "metrics/survey.h"

#include <algorithm>
#include <ranges>

#include "promql/printer.h"

namespace precis::metrics {
namespace {

constexpr auto kListingLife = std::chrono::minutes(10);
constexpr Millis kListedSpan = kHour;
// A scan with more series is taken to be far too large to be worth widening to.
constexpr std::size_t kListingLimit = 200'000;

}  // namespace

Survey::Survey(Tenant& tenant, planner::Facts declared) : tenant_(tenant), facts_(std::move(declared)) {
  facts_.is_live = true;
  const std::scoped_lock lock(tenant.planning.mutex);
  facts_.unreadable = tenant.planning.unreadable;
}

void Survey::add(const CompiledQuery& compiled, const planner::Query& query, const Planned* running) {
  for (std::size_t index = 0; index < compiled.selectors.size(); ++index) {
    const CompiledQuery::Selector& selector = compiled.selectors[index];
    const planner::Demand& demand = query.demands[index];
    const planner::Scan scan{demand.source, demand.filter};
    const promql::Matchers& matchers =
        selectors_.try_emplace(scan, selector.expr->get<promql::Selector>()).first->second.matchers;

    std::shared_ptr<Feed> feed = running != nullptr ? tenant_.find_feed(running->reads[index].key) : nullptr;
    if (!feed) feed = tenant_.find_feed(selector.key);
    for (auto key = selector.wider_keys.rbegin(); !feed && key != selector.wider_keys.rend(); ++key)
      feed = tenant_.find_feed(*key);
    const std::optional<planner::Volume> volume = feed ? feed->measured_volume() : std::nullopt;
    if (!volume) continue;

    const auto lock = feed->lock();
    const auto [entry, is_new] = facts_.measured.try_emplace(scan, *volume);
    if (is_new && feed->matchers().size() < matchers.size()) {
      entry->second.series =
          static_cast<double>(std::max<std::size_t>(feed->table().select(feed->beyond(matchers), kAllTime).size(), 1));
    }
    if (running != nullptr && feed->matchers() == running->reads[index].matchers) {
      facts_.measured.try_emplace({demand.source, running->choice(index).filter}, *volume);
    }
    count_values(*feed, demand.source, demand.grouping.value_or(planner::Keys()));
    if (demand.merges_across_series) {
      count_values(*feed, demand.source,
                   demand.filter | std::views::transform(&planner::Condition::key) | std::ranges::to<std::vector>());
    }
    for (const planner::Demand& above : query.demands) {
      if (std::ranges::contains(above.inputs, index)) count_values(*feed, demand.source, above.measure().counted);
    }
  }
}

void Survey::count_values(const Feed& feed, const std::string& source, const planner::Keys& keys) {
  for (const std::string& key : keys) {
    double& known = facts_.sources[source].distinct[key];
    if (measured_keys_.emplace(source, key).second) known = 1;
    known = std::max(known, static_cast<double>(feed.table().count_values(key)));
  }
}

bool Survey::measure(const planner::Scan& scan, const Cancellation& cancellation) {
  const auto of_source = std::ranges::subrange(selectors_.lower_bound({scan.source}), selectors_.end());
  const auto narrower = std::ranges::find_if(of_source, [&](const auto& entry) {
    return entry.first.source == scan.source && std::ranges::includes(entry.first.filter, scan.filter);
  });
  if (narrower == of_source.end()) return false;
  const std::string key = promql::print(promql::matchers_within(narrower->second, scan.filter));
  const std::shared_ptr<Feed> feed = tenant_.find_feed(key);
  std::optional<planner::Volume> volume = feed ? feed->measured_volume() : std::nullopt;

  if (!volume) {
    const auto listing = tenant_.planning.listings.try_emplace(key, std::nullopt, Instant::min()).first;
    if (Clock::now() > listing->second.made_at + kListingLife && listings_left_-- > 0) {
      const Result<std::size_t> series = attempt([&] {
        const Time newest = tenant_.watch.look(Instant::min(), cancellation)->newest;
        const http::Form form{{"match[]", key},
                              {"start", std::to_string(floor_div(newest - kListedSpan, kSecond))},
                              {"limit", std::to_string(kListingLimit)}};
        return parse_series(tenant_.upstream.post("/api/v1/series", form, cancellation)).size();
      });
      listing->second = {series && *series < kListingLimit ? std::optional(*series) : std::nullopt, Clock::now()};
    }
    // The listing covers the last hour, and the queries may look further back.
    if (listing->second.series.value_or(0) == 0) return false;
    volume = facts_.volume(narrower->first);
    volume->series = std::max(static_cast<double>(*listing->second.series),
                              facts_.measured.contains(narrower->first) ? volume->series : 0);
  }
  facts_.measured[scan] = *volume;
  return true;
}

std::vector<planner::Scan> Survey::unmeasured() const {
  return selectors_ | std::views::keys |
         std::views::filter([&](const planner::Scan& scan) { return !facts_.measured.contains(scan); }) |
         std::ranges::to<std::vector>();
}

}  // namespace precis::metrics
