#include "rules/notifier.h"

#include <absl/strings/str_join.h>
#include <spdlog/spdlog.h>

namespace precis::rules {
namespace {

constexpr std::size_t kQueueLimit = 10'000;
constexpr std::size_t kAlertsAtOnce = 256;
constexpr std::size_t kReplyBytesLimit = 1 << 20;
constexpr auto kSendLimit = std::chrono::seconds(10);
constexpr auto kDrainLimit = std::chrono::seconds(3);

}  // namespace

Notifier::Notifier(Endpoint alertmanager, Counters& counters)
    : alertmanager_(std::move(alertmanager)),
      counters_(counters),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

Notifier::~Notifier() { give_up_at_ = Clock::now() + kDrainLimit; }

void Notifier::add(std::span<const std::string> alerts) {
  const std::scoped_lock lock(mutex_);
  queue_.append_range(alerts);
  if (const auto excess = std::ssize(queue_) - std::ptrdiff_t{kQueueLimit}; excess > 0) {
    queue_.erase(queue_.begin(), queue_.begin() + excess);
    counters_.alerts_dropped += static_cast<std::size_t>(excess);
    spdlog::warn("dropped {} alerts: the queue for {} is full", excess, alertmanager_.url);
  }
  added_.notify_one();
}

void Notifier::work(const std::stop_token& stop) {
  const auto gives_up = [this] { return Clock::now() > give_up_at_.load(); };
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [this] { return !queue_.empty(); }) && !gives_up()) {
    std::vector<std::string> batch;
    for (; !queue_.empty() && batch.size() < kAlertsAtOnce; queue_.pop_front())
      batch.push_back(std::move(queue_.front()));
    lock.unlock();
    send(batch, Cancellation(gives_up).within(kSendLimit));
    lock.lock();
  }
}

void Notifier::send(std::span<const std::string> alerts, const Cancellation& cancellation) {
  const http::Request request{.target = {},
                              .headers = {{"Content-Type", "application/json"}},
                              .body = {"[" + absl::StrJoin(alerts, ",") + "]"}};
  const auto post = [&] {
    const http::Response response = alertmanager_.post(request, kReplyBytesLimit, cancellation);
    if (response.status / 100 != 2) fail(code_of_status(response.status), alertmanager_.describe(response));
  };
  const Result<void> sent = with_retries([&] { return attempt(post); }, cancellation);
  (sent ? counters_.alerts_sent : counters_.alerts_dropped) += alerts.size();
  if (!sent) spdlog::warn("{} alerts were not sent: {}", alerts.size(), sent.error().message);
}

}  // namespace precis::rules
