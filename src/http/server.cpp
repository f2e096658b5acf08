#include "http/server.h"

#include <absl/strings/match.h>
#include <fmt/format.h>
#include <boost/asio/write.hpp>

#include <atomic>

#include "base/resident.h"
#include "http/listener.h"
#include "http/server_stream.h"
#include "http/wire.h"

namespace precis::http {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;

constexpr std::size_t kConnectionLimit = 4096;
// Longer than the 90 s for which Grafana keeps an idle connection, so that it never reuses a closed one.
constexpr auto kIdlePatience = std::chrono::minutes(2);
constexpr auto kTransferPatience = std::chrono::seconds(60);
// A request up to this size is read whole, so that it can be inspected and sent again. A larger one streams.
constexpr std::size_t kGatheredBodyBytes = 4 << 20;
constexpr std::size_t kUnreservedBodyBytes = 64 << 10;
// A connection that is silent for this long gives back its thread's free memory.
constexpr auto kIdleAfter = std::chrono::seconds(1);
constexpr auto kHandshakePatience = std::chrono::seconds(10);

Response refusal(unsigned status, const std::string& cause) {
  return {.status = status, .headers = {{"Content-Type", "text/plain"}}, .body = {cause + "\n"}};
}

// One client's connection.
class Session {
 public:
  Session(Socket::Tcp tcp, const ServerOptions& options, const Shutdown& shutdown)
      : socket_(std::move(tcp)), options_(options), shutdown_(shutdown) {
    buffer_.reserve(wire::kPieceBytes / 4);
    from_loopback_ = is_from_loopback(socket_);
  }

  bool start_tls(TlsContext& context) {
    socket_.wait_under(Cancellation([this] { return shutdown_.requested(); }), kHandshakePatience);
    return stream_.start_tls(context);
  }

  void serve(const Handler& handler) {
    do {
      shutdown_.set_idle(socket_, kIdlePatience);
      if (buffer_.size() == 0) await_request();
      shutdown_.set_busy(socket_, kTransferPatience);
    } while (serve_one(handler));
    stream_.end_tls();
  }

  void refuse(const Response& response) {
    write(response, {.version = 11, .keep_alive = false, .header_only = false});
    stream_.end_tls();
    // Closing with unread input would reset the connection before the client has seen the reply.
    boost::system::error_code error = socket_.lowest_layer().shutdown(Tcp::socket::shutdown_send, error);
    socket_.wait_under({}, {});
    const Instant deadline = Clock::now() + std::chrono::seconds(1);
    while (!error && Clock::now() < deadline) socket_.read_some(asio::buffer(piece_), error);
  }

 private:
  struct Framing {
    unsigned version;
    bool keep_alive;
    bool header_only;
  };

  void await_request() {
    // TLS may hold input that the socket no longer shows.
    if (!stream_.is_tls() && !socket_.ready(POLLIN, kIdleAfter)) {
      release_thread_pages();
      socket_.wait_for(POLLIN);
    }
    boost::system::error_code error;
    buffer_.commit(stream_.read_some(buffer_.prepare(piece_.size()), error));
    wire::check(error);
  }

  // Says whether the connection stays open.
  bool serve_one(const Handler& handler) {
    wire::Parser<true> parser;
    std::shared_ptr<void> reserved;
    Result<Request> request = attempt([&] { return read(parser, reserved); });
    if (!request) {
      if (parser.got_some()) {
        refuse(refusal(request.error().code == ErrorCode::TooLarge ? 431 : 400, request.error().message));
      }
      return false;
    }
    const Cancellation hung_up([this] { return socket_.ready(POLLRDHUP) || shutdown_.overdue(); });
    const Response response = handler(*request, hung_up);
    const bool keep_alive = parser.is_done() && parser.keep_alive() && !shutdown_.requested();
    return write(response, {parser.get().version(), keep_alive, request->method == "HEAD"});
  }

  Request read(wire::Parser<true>& parser, std::shared_ptr<void>& reserved) {
    Request request;
    request.from_loopback = from_loopback_;
    request.headers = wire::read_header(stream_, buffer_, parser);
    request.is_http_1_0 = parser.get().version() < 11;
    request.method = parser.get().method_string();
    request.target = parser.get().target();
    if (!request.target.starts_with('/')) fail(ErrorCode::InvalidArgument, "the request's target must be a path");
    if (absl::EqualsIgnoreCase(request.headers.get("Expect"), "100-continue")) {
      boost::system::error_code error;
      asio::write(stream_, asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n")), error);
    }
    request.body.rest = [this, &parser] { return wire::read_piece(stream_, buffer_, parser, piece_); };
    if (request.body.gather(kUnreservedBodyBytes)) return request;
    const std::size_t most = std::min<std::uint64_t>(parser.content_length().value_or(kLatest), kGatheredBodyBytes);
    if (options_.reserve) reserved = options_.reserve(most);
    if (reserved || !options_.reserve) request.body.gather(kGatheredBodyBytes);
    return request;
  }

  bool write(const Response& response, Framing framing) {
    wire::Message<false> message;
    message.version(framing.version);
    message.result(response.status);
    for (const auto& [name, value] : response.headers) message.insert(name, value);
    const bool has_body = !framing.header_only && response.status != 204 && response.status != 304;
    if (has_body && !response.body.rest) {
      message.content_length(response.body.start.size());
    } else if (has_body && !message.has_content_length()) {
      message.chunked(framing.version >= 11);
      framing.keep_alive = framing.keep_alive && message.chunked();
    }
    message.keep_alive(framing.keep_alive);
    static const Body nothing;
    wire::write(stream_, message, has_body ? response.body : nothing);
    return framing.keep_alive;
  }

  Socket socket_;
  ServerStream stream_{socket_};
  const ServerOptions& options_;
  const Shutdown& shutdown_;
  bool from_loopback_ = false;
  boost::beast::flat_buffer buffer_;
  std::vector<char> piece_ = std::vector<char>(wire::kPieceBytes / 4);
};

std::shared_ptr<TlsContext> tls_context(const ServerOptions& options) {
  return options.certificate_file.empty() ? nullptr : server_context(options.certificate_file, options.key_file);
}

}  // namespace

class Server::Listener {
 public:
  Listener(ServerOptions options, Handler handler)
      : options_(std::move(options)),
        tls_(tls_context(options_)),
        handler_(std::move(handler)),
        listener_(options_.address, kConnectionLimit, std::bind_front(&Listener::run, this)) {}

  std::string address() const { return listener_.address(); }
  void load_certificate() { tls_ = tls_context(options_); }

 private:
  void run(Socket::Tcp tcp, const Shutdown& shutdown, bool admitted) {
    const std::shared_ptr<TlsContext> tls = tls_;
    Session session(std::move(tcp), options_, shutdown);
    if (tls && !session.start_tls(*tls)) {
      session.refuse(refusal(400, "this port takes only https"));
    } else if (admitted) {
      session.serve(handler_);
    } else {
      session.refuse(refusal(503, fmt::format("precis serves at most {} connections", kConnectionLimit)));
    }
  }

  const ServerOptions options_;
  std::atomic<std::shared_ptr<TlsContext>> tls_;
  Handler handler_;
  TcpListener listener_;
};

Server::Server(ServerOptions options, Handler handler)
    : listener_(std::make_unique<Listener>(std::move(options), std::move(handler))) {}

Server::~Server() = default;

std::string Server::address() const { return listener_->address(); }

void Server::reload_certificate() { listener_->load_certificate(); }

}  // namespace precis::http
