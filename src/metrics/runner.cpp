#include "metrics/runner.h"

#include <algorithm>
#include <future>

namespace precis::metrics {
namespace {

// Writes in order leave all that a look shows true, but for its count of appends. So a rule need not look again after
// its own, unless the upstream may have taken them out of order.
std::shared_ptr<const Sighting> look_for(const QueryRequest& request, Watch& watch, Instant not_before,
                                         const Cancellation& cancellation) {
  if (!request.look_not_before || request.is_check) return watch.look(not_before, cancellation);
  std::shared_ptr<const Sighting> sighting = watch.look(*request.look_not_before, cancellation);
  if (sighting->began >= not_before) return sighting;
  const Profile& profile = *sighting->profile;
  if (profile.victoria || profile.config.out_of_order_window != 0) return watch.look(not_before, cancellation);
  Sighting earlier = *sighting;
  earlier.settled_appends.reset();
  return std::make_shared<const Sighting>(std::move(earlier));
}

// Returns when the oldest read behind the route's samples began.
Instant refresh_feeds(const Route& route, Instant not_before, Feed::Pushes pushes, const Sighting& sighting,
                      const Cancellation& cancellation) {
  // Longest first, so that a shorter window on the same feed finds its samples there.
  std::vector<const Binding*> bindings;
  for (const Binding& binding : route.bindings) bindings.push_back(&binding);
  std::ranges::sort(bindings, std::greater(), [](const Binding* binding) { return binding->span.size(); });
  Instant as_of = Instant::max();
  for (const Binding* binding : bindings)
    as_of = std::min(as_of, binding->feed->refresh(binding->span, not_before, pushes, sighting, cancellation));
  return as_of;
}

// New feeds hold nothing that a look could bring into doubt, so they are read during it. An earlier sighting only
// seals less. If the new one shows a change, they are read again like any other.
void read_new_feeds_while_looking(Tenant& tenant, TrackedQuery& query, Route& route, Instant not_before,
                                  const Cancellation& cancellation) {
  constexpr auto kUnlikelyToHaveChanged = std::chrono::minutes(1);
  const std::shared_ptr<const Sighting> earlier = tenant.watch.last();
  const auto has_feed = [](const Binding& binding) { return binding.feed != nullptr; };
  if (route.bindings.empty() || std::ranges::any_of(route.bindings, has_feed) || !earlier ||
      earlier->began >= not_before || earlier->began < not_before - kUnlikelyToHaveChanged ||
      earlier->profile != query.compiled->profile) {
    return;
  }
  auto look = std::async(std::launch::async, [&] { tenant.watch.look(not_before, cancellation); });
  route.open(tenant, query);
  refresh_feeds(route, not_before, Feed::Pushes::Check, *earlier, cancellation);
  look.get();
}

}  // namespace

std::shared_ptr<TrackedQuery> Runner::track(Tenant& tenant, const QueryRequest& request,
                                            const Cancellation& cancellation) {
  if (on_disk) on_disk->restore(tenant, cancellation);
  return track(tenant, request, tenant.watch.look(Instant::min(), cancellation)->profile);
}

std::shared_ptr<TrackedQuery> Runner::track(Tenant& tenant, const QueryRequest& request,
                                            const std::shared_ptr<const Profile>& profile) {
  const std::shared_lock lock(declaring);
  return tenant.query(request, *profile, [&] {
    auto compiled =
        std::make_unique<const CompiledQuery>(request.query, request.times.is_range(), profile, request.setting());
    const planner::WorkloadQuery* declared = declarations.find(request.query, request.times.step);
    return std::make_shared<TrackedQuery>(std::move(compiled), declared, meters);
  });
}

void Runner::redeclare(planner::Workload workload) {
  auto next = std::make_unique<const Declarations>(std::move(workload));
  planning.redeclare(*next, [&] {
    const std::scoped_lock lock(declaring);
    declarations.replace(std::move(next));
    for (const auto& [key, tenant] : store.all_tenants()) tenant->forget_queries();
  });
}

Runner::Refreshed Runner::refresh(Tenant& tenant, TrackedQuery& query, Route& route, Instant not_before,
                                  const Cancellation& cancellation, const QueryRequest& request) {
  if (!request.look_not_before) read_new_feeds_while_looking(tenant, query, route, not_before, cancellation);
  Refreshed refreshed{.sighting = look_for(request, tenant.watch, not_before, cancellation), .as_of = {}};
  refreshed.as_of = refreshed.sighting->began;
  if (refreshed.sighting->profile != query.compiled->profile) return refreshed;
  route.open(tenant, query);

  // Pushes cannot show a sample that was not due, and an alert must miss none.
  const Feed::Pushes pushes = request.is_alert ? Feed::Pushes::Check : Feed::Pushes::Trust;
  refreshed.as_of =
      std::min(refreshed.as_of, refresh_feeds(route, not_before, pushes, *refreshed.sighting, cancellation));
  refreshed.as_of = std::min(refreshed.as_of, tenant.reader.confirm_access(not_before, route.times.end, cancellation));
  return refreshed;
}

Evaluation Runner::evaluation(Tenant& tenant, TrackedQuery& query, const Route& route, const Sighting& sighting,
                              const Cancellation& cancellation) {
  std::vector<Operand> operands;
  for (const Binding& binding : route.bindings) operands.push_back({binding.feed, binding.span, binding.volume});
  return {*query.compiled, *route.planned,    route.times, std::move(operands),
          tenant.derived,  route.state_until, query.order, planning.deployment(),
          sighting,        settings,          meters,      cancellation};
}

}  // namespace precis::metrics
