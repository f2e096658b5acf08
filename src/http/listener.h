#pragma once

#include <boost/asio/io_context.hpp>

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "http/socket.h"

namespace precis::http {

class Shutdown {
 public:
  Shutdown();
  Shutdown(const Shutdown&) = delete;
  Shutdown& operator=(const Shutdown&) = delete;
  ~Shutdown();

  void request();
  bool requested() const { return began_.load() != Instant::max(); }
  bool overdue() const { return requested() && Clock::now() > began_.load() + kDrainTime; }

  // A shutdown ends the waits of an idle connection at once, and lets a busy one finish.
  void set_idle(Socket& socket, Clock::duration patience) const {
    socket.wait_under(Cancellation([this] { return requested(); }), patience, alarm_);
  }
  void set_busy(Socket& socket, Clock::duration patience) const {
    socket.wait_under(Cancellation([this] { return overdue(); }), patience);
  }

 private:
  static constexpr auto kDrainTime = std::chrono::seconds(30);

  std::atomic<Instant> began_ = Instant::max();
  int alarm_;
};

bool is_from_loopback(Socket& socket);

// Gives each TCP connection a thread. The destructor stops accepting, and waits for those threads.
class TcpListener {
 public:
  // A connection past the limit is not admitted, and is there to be told so.
  using Serve = std::function<void(Socket::Tcp, const Shutdown&, bool admitted)>;

  // `address` is host:port; port 0 takes any free one. Fails if it cannot listen there.
  TcpListener(const std::string& address, std::size_t connection_limit, Serve serve);
  TcpListener(const TcpListener&) = delete;
  TcpListener& operator=(const TcpListener&) = delete;
  ~TcpListener();

  std::string address() const;

 private:
  void accept();
  void run(Socket::Tcp tcp, bool admitted);

  std::size_t connection_limit_;
  Serve serve_;
  Shutdown shutdown_;
  boost::asio::io_context context_;
  boost::asio::ip::tcp::acceptor acceptor_;
  std::jthread accepting_;
};

}  // namespace precis::http
