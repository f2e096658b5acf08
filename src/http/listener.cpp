#include "http/listener.h"

#include <absl/strings/numbers.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include <list>
#include <sstream>

namespace precis::http {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;

struct Worker {
  std::atomic<bool> done = false;
  std::jthread thread;
};

Tcp::endpoint resolve(asio::io_context& context, const std::string& address) {
  const std::size_t colon = address.rfind(':');
  std::uint32_t port = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > 65535) {
    fail(ErrorCode::InvalidArgument, "'" + address + "' is not an address like 127.0.0.1:9095");
  }
  std::string host = address.substr(0, colon);
  std::erase_if(host, [](char letter) { return letter == '[' || letter == ']'; });
  return *Tcp::resolver(context).resolve(host, std::to_string(port), Tcp::resolver::passive).begin();
}

}  // namespace

Shutdown::Shutdown() : alarm_(eventfd(0, EFD_CLOEXEC)) {}

Shutdown::~Shutdown() { close(alarm_); }

void Shutdown::request() {
  began_ = Clock::now();
  eventfd_write(alarm_, 1);
}

bool is_from_loopback(Socket& socket) {
  boost::system::error_code error;
  const asio::ip::address peer = socket.lowest_layer().remote_endpoint(error).address();
  const bool mapped = peer.is_v6() && peer.to_v6().is_v4_mapped();
  return mapped ? asio::ip::make_address_v4(asio::ip::v4_mapped, peer.to_v6()).is_loopback() : peer.is_loopback();
}

TcpListener::TcpListener(const std::string& address, std::size_t connection_limit, Serve serve)
    : connection_limit_(connection_limit), serve_(std::move(serve)), acceptor_(context_) {
  try {
    acceptor_ = Tcp::acceptor(context_, resolve(context_, address));
  } catch (const boost::system::system_error& error) {
    fail(ErrorCode::Unavailable, "cannot listen on " + address + ": " + error.code().message());
  }
  accepting_ = std::jthread([this] { accept(); });
}

TcpListener::~TcpListener() {
  // First, so that a client whose idle connection is closed cannot open another.
  ::shutdown(acceptor_.native_handle(), SHUT_RDWR);
  shutdown_.request();
}

std::string TcpListener::address() const { return (std::ostringstream() << acceptor_.local_endpoint()).str(); }

void TcpListener::accept() {
  std::list<Worker> workers;
  while (!shutdown_.requested()) {
    try {
      boost::system::error_code refusal;
      Socket::Tcp tcp = acceptor_.accept(refusal);
      const bool is_shut = refusal == asio::error::invalid_argument;
      if (is_shut) return;
      if (refusal) throw boost::system::system_error(refusal);
      workers.remove_if([](const Worker& worker) { return worker.done.load(); });
      const bool admitted = workers.size() < connection_limit_;
      Worker& worker = workers.emplace_back();
      worker.thread = std::jthread([this, &worker, admitted, tcp = std::move(tcp)]() mutable {
        run(std::move(tcp), admitted);
        worker.done = true;
      });
    } catch (const std::exception& error) {
      if (shutdown_.requested()) return;
      spdlog::warn("cannot accept a connection: {}", error.what());
      workers.remove_if([](const Worker& worker) { return !worker.thread.joinable(); });
      std::this_thread::sleep_for(Cancellation::kCheckEvery);
    }
  }
}

void TcpListener::run(Socket::Tcp tcp, bool admitted) {
  try {
    serve_(std::move(tcp), shutdown_, admitted);
  } catch (const Failure& failure) {
    // Closing is the only way to tell the client that a reply which has begun is cut.
    spdlog::debug("closed a connection: {}", failure.what());
  } catch (const std::exception& error) {
    spdlog::error("closed a connection: {}", error.what());
  }
}

}  // namespace precis::http
