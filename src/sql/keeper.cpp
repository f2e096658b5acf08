#include "sql/keeper.h"

#include <spdlog/spdlog.h>

#include "tables/upkeep.h"

namespace precis::sql {
namespace {

constexpr auto kRoundEvery = std::chrono::milliseconds(500);
constexpr auto kRetryAfter = std::chrono::minutes(10);

template <class Work>
std::optional<Error> failure_of(Work work) try {
  const Result<std::optional<Error>> done = attempt(work);
  return done ? *done : done.error();
} catch (const std::exception& error) {
  return Error{ErrorCode::Unavailable, error.what()};
}

}  // namespace

Keeper::Keeper(tables::Store& store, Compaction compaction, std::function<void(const tables::Job&)> also)
    : store_(store), compaction_(compaction), thread_([this, also = std::move(also)](const std::stop_token& stop) {
        // A crash may have left some.
        store_.has_garbage = true;
        const tables::Job job{Cancellation([stop] { return stop.stop_requested(); })};
        std::unique_lock lock(mutex_);
        do {
          const std::optional<Error> failure = failure_of([&] {
            tend(job);
            if (also) also(job);
            return std::optional<Error>();
          });
          if (failure && !stop.stop_requested() &&
              std::exchange(last_error_[""], failure->message) != failure->message) {
            spdlog::warn("{}", failure->message);
          }
        } while (!stopped_.wait_for(lock, stop, kRoundEvery, [&] { return stop.stop_requested(); }));
      }) {}

void Keeper::tend(const tables::Job& job) {
  const Instant now = Clock::now();
  const bool lost = store_.lost_state.exchange(false);
  std::erase_if(tried_, [&](const auto& tried) { return lost || now > tried.second + kRetryAfter; });
  const tables::SnapshotPtr snapshot = store_.catalog().snapshot();
  for (const auto& [name, table] : snapshot->tables) {
    if (table->views.empty()) continue;
    std::vector<std::string> attempted;
    const std::optional<Error> failure = failure_of([&] {
      tables::expire_state(store_, table);
      return tables::backfill(store_, name, job,
                              [&](const tables::View& view, const tables::Segment& segment) {
                                if (tried_.contains(view.fingerprint + segment.id)) return false;
                                attempted.push_back(view.fingerprint + segment.id);
                                return true;
                              })
          .first_failure;
    });
    job.cancellation.check();
    if (!failure) continue;
    for (const std::string& key : attempted) tried_[key] = now;
    if (std::exchange(last_error_[name], failure->message) != failure->message) spdlog::warn("{}", failure->message);
  }
  compact(job);
  store_.sweep();
}

void Keeper::compact(const tables::Job& job) {
  if (compaction_ == Compaction::Manual || Clock::now() < compact_after_) return;
  const tables::SnapshotPtr snapshot = store_.catalog().snapshot();
  for (const auto& [name, table] : snapshot->tables) {
    // On a full disk, say, each round would write the segment again in vain.
    if (!try_compaction(store_, name, job)) compact_after_ = Clock::now() + kRetryAfter;
  }
}

bool try_compaction(tables::Store& store, const std::string& table, const tables::Job& job) {
  const std::optional<Error> failure = failure_of([&] {
    tables::compact_if_due(store, table, job);
    return std::optional<Error>();
  });
  job.cancellation.check();
  if (failure) spdlog::warn("cannot compact table {}: {}", table, failure->message);
  return !failure;
}

void tidy_up(tables::Store& store, const tables::Job& job) {
  if (store.lost_state.exchange(false)) {
    const tables::SnapshotPtr snapshot = store.catalog().snapshot();
    for (const auto& [name, table] : snapshot->tables) {
      const auto failure = failure_of([&] { return tables::backfill(store, name, job).first_failure; });
      if (failure) spdlog::warn("{}", failure->message);
    }
  }
  store.sweep();
}

}  // namespace precis::sql
