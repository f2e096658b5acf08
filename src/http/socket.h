#pragma once

#include <netinet/tcp.h>
#include <poll.h>

#include <boost/asio/ip/tcp.hpp>

#include <array>
#include <optional>
#include <thread>
#include <utility>

#include "base/cancellation.h"

namespace precis::http {

// A TCP stream whose calls block, as Beast's and OpenSSL's synchronous calls expect, yet can be cancelled.
// A thread for each connection, with no hand-over between threads, gives the lowest latency.
class Socket {
 public:
  using Tcp = boost::asio::ip::tcp::socket;
  using executor_type = Tcp::executor_type;
  using lowest_layer_type = Tcp::lowest_layer_type;
  static constexpr int kNoAlarm = -1;

  explicit Socket(Tcp tcp) : tcp_(std::move(tcp)) {
    tcp_.non_blocking(true);
    tcp_.set_option(boost::asio::ip::tcp::no_delay(true));
  }

  executor_type get_executor() { return tcp_.get_executor(); }
  lowest_layer_type& lowest_layer() { return tcp_.lowest_layer(); }

  // From now on a wait fails when it is cancelled, or when the peer has been silent for `patience`.
  // With an `alarm`, a descriptor that is readable once the wait is cancelled, it need not wake up to check.
  void wait_under(Cancellation cancellation, Clock::duration patience, int alarm = kNoAlarm) {
    cancellation_ = std::move(cancellation);
    patience_ = patience;
    alarm_ = alarm;
  }

  // For a reply that comes as many small writes.
  void batch_reads(bool on) { batching_since_ = on ? std::optional(Clock::now()) : std::nullopt; }

  bool ready(short events, std::chrono::milliseconds wait = {}) {
    std::array<pollfd, 2> watched{{{tcp_.native_handle(), events, 0}, {alarm_, POLLIN, 0}}};
    return poll(watched.data(), watched.size(), static_cast<int>(wait.count())) > 0 && watched[0].revents != 0;
  }

  void wait_for(short events) {
    const Instant deadline = Clock::now() + patience_;
    while (!ready(events, alarm_ == kNoAlarm ? Cancellation::kCheckEvery : kLongestSleep)) {
      cancellation_.check();
      if (Clock::now() > deadline) fail(ErrorCode::Unavailable, "timed out");
    }
  }

  template <class Buffers>
  std::size_t read_some(const Buffers& buffers, boost::system::error_code& error) {
    if (batching_since_ && last_read_ < kBatchBytes) let_writes_gather();
    return last_read_ = retry(POLLIN, error, [&] { return tcp_.read_some(buffers, error); });
  }

  template <class Buffers>
  std::size_t write_some(const Buffers& buffers, boost::system::error_code& error) {
    return retry(POLLOUT, error, [&] { return tcp_.write_some(buffers, error); });
  }

  // Beast's stream concepts ask for these, though it calls only the two above.
  template <class Buffers>
  std::size_t read_some(const Buffers& buffers);
  template <class Buffers>
  std::size_t write_some(const Buffers& buffers);

 private:
  static constexpr std::size_t kBatchBytes = 48 << 10;
  static constexpr std::chrono::milliseconds kLongestSleep{30'000};

  // Prometheus writes each series of a remote read by itself. Reading late and acknowledging late lets its kernel
  // join those writes into a tenth as many packets, which saves it a quarter of its time. The pause grows with the time
  // that the reply has taken, so it delays the end by only a small share of that.
  void let_writes_gather() {
    const int off = 0;
    setsockopt(tcp_.native_handle(), IPPROTO_TCP, TCP_QUICKACK, &off, sizeof off);
    const Clock::duration taken = Clock::now() - batching_since_.value_or(Instant());
    std::this_thread::sleep_for(std::min<Clock::duration>(taken / 8, std::chrono::milliseconds(2)));
  }

  template <class Call>
  std::size_t retry(short events, const boost::system::error_code& error, Call call) {
    for (;;) {
      const std::size_t bytes = call();
      if (error != boost::asio::error::would_block) return bytes;
      wait_for(events);
    }
  }

  Tcp tcp_;
  Cancellation cancellation_;
  Clock::duration patience_{};
  int alarm_ = kNoAlarm;
  std::optional<Instant> batching_since_;
  std::size_t last_read_ = 0;
};

}  // namespace precis::http
