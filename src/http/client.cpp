#include "http/client.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/url/parse.hpp>

#include <filesystem>
#include <optional>
#include <semaphore>
#include <variant>

#include "http/socket.h"
#include "http/url.h"
#include "http/wire.h"

namespace precis::http {
namespace {

namespace asio = boost::asio;
using TlsSocket = asio::ssl::stream<Socket>;
using Piece = std::array<char, wire::kPieceBytes>;

constexpr auto kConnectPatience = std::chrono::seconds(5);
// Above the two minutes that Prometheus allows a query.
constexpr auto kReplyPatience = std::chrono::minutes(10);

struct Connection {
  explicit Connection(Socket plain) : stream(std::move(plain)) {}

  Socket& socket() {
    auto* tls = std::get_if<TlsSocket>(&stream);
    return tls != nullptr ? tls->next_layer() : std::get<Socket>(stream);
  }

  std::variant<Socket, TlsSocket> stream;
  boost::beast::flat_buffer buffer;
};

asio::ssl::context verifying_context(const std::string& ca_file) {
  asio::ssl::context context(asio::ssl::context::tls_client);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  context.set_verify_mode(asio::ssl::verify_peer);
  boost::system::error_code error;
  if (!ca_file.empty()) {
    if (context.load_verify_file(ca_file, error)) {
      fail(ErrorCode::InvalidArgument, "cannot load the CA file " + ca_file + ": " + error.message());
    }
    return context;
  }
  context.set_default_verify_paths();
  // The bundled OpenSSL does not know where this system keeps its authorities.
  for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (std::filesystem::exists(bundle)) context.load_verify_file(bundle);
  }
  return context;
}

}  // namespace

class Client::Pool {
 public:
  explicit Pool(const ClientOptions& options) : slots(options.concurrency) {
    const auto url = boost::urls::parse_absolute_uri(options.url);
    const bool secure = url && url->scheme_id() == boost::urls::scheme::https;
    if (url && url->has_userinfo()) {
      fail(ErrorCode::InvalidArgument, "the URL must not hold credentials: each client's own are passed on");
    }
    if (!url || (!secure && url->scheme_id() != boost::urls::scheme::http) || url->host().empty() || url->has_query()) {
      const bool may_hold_credentials = options.url.find_first_of("@?#") != std::string::npos;
      fail(ErrorCode::InvalidArgument, (may_hold_credentials ? "the address" : "'" + options.url + "'") +
                                           " is not a URL like http://localhost:9090");
    }
    host_ = url->host_address();
    port_ = url->has_port() ? url->port() : (secure ? "443" : "80");
    authority = url->encoded_host_and_port();
    prefix = url->encoded_path();
    while (prefix.ends_with('/')) prefix.pop_back();
    if (secure) tls_ = verifying_context(options.ca_file);
  }

  std::unique_ptr<Connection> take_idle() {
    const std::scoped_lock lock(mutex_);
    while (!idle_.empty()) {
      std::unique_ptr<Connection> connection = std::move(idle_.back());
      idle_.pop_back();
      // An idle connection with something to read has been closed.
      if (!connection->socket().ready(POLLIN)) return connection;
    }
    return nullptr;
  }

  void give_back(std::unique_ptr<Connection> connection) {
    connection->socket().wait_under({}, {});
    connection->buffer.shrink_to_fit();
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(connection));
  }

  std::unique_ptr<Connection> connect(const Cancellation& cancellation) {
    boost::system::error_code error;
    const auto addresses = asio::ip::tcp::resolver(context_).resolve(host_, port_, error);
    Result<Socket> socket = std::unexpected(Error{ErrorCode::Unavailable, error.message()});
    for (auto address = addresses.begin(); address != addresses.end() && !socket; ++address) {
      socket = attempt([&] { return dial(address->endpoint(), cancellation); });
    }
    auto connection = std::make_unique<Connection>(value_or_fail(std::move(socket)));
    if (tls_) {
      Socket plain = std::move(connection->socket());
      shake_hands(connection->stream.emplace<TlsSocket>(std::move(plain), *tls_));
    }
    return connection;
  }

  std::string authority;
  std::string prefix;
  std::counting_semaphore<> slots;

 private:
  Socket dial(const asio::ip::tcp::endpoint& address, const Cancellation& cancellation) {
    boost::system::error_code error;
    Socket::Tcp tcp(context_);
    wire::check(tcp.open(address.protocol(), error));

    Socket socket(std::move(tcp));
    socket.wait_under(cancellation, kConnectPatience);
    // Asio's own connect would block beyond the reach of cancellation.
    const int descriptor = socket.lowest_layer().native_handle();
    int outcome = ::connect(descriptor, address.data(), static_cast<socklen_t>(address.size())) == 0 ? 0 : errno;
    if (outcome == EINPROGRESS) {
      socket.wait_for(POLLOUT);
      socklen_t size = sizeof outcome;
      getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &outcome, &size);
    }
    wire::check({outcome, boost::system::system_category()});
    return socket;
  }

  void shake_hands(TlsSocket& stream) const {
    SSL_set_tlsext_host_name(stream.native_handle(), host_.c_str());
    SSL_set1_host(stream.native_handle(), host_.c_str());
    boost::system::error_code error;
    if (stream.handshake(asio::ssl::stream_base::client, error)) {
      const long verdict = SSL_get_verify_result(stream.native_handle());
      fail(ErrorCode::Unavailable,
           "TLS failed: " + (verdict == X509_V_OK ? error.message() : X509_verify_cert_error_string(verdict)));
    }
  }

  std::string host_;
  std::string port_;
  asio::io_context context_;
  std::optional<asio::ssl::context> tls_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

// One request and its response, holding a slot and a connection.
class Client::Exchange {
 public:
  Exchange(std::shared_ptr<Pool> pool, const Cancellation& cancellation) : pool_(std::move(pool)) {
    while (!pool_->slots.try_acquire_for(Cancellation::kCheckEvery)) cancellation.check();
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { free_slot(); }

  Response begin(const Request& request, const Cancellation& cancellation) {
    // The server may close an idle connection just as it is reused; only a request still at hand can go again.
    if (!request.body.rest) connection_ = pool_->take_idle();
    if (connection_) {
      Result<Response> response = attempt([&] { return exchange_headers(request, cancellation); });
      if (response || parser_->got_some() || !connection_->socket().ready(POLLRDHUP)) {
        return value_or_fail(std::move(response));
      }
    }
    connection_ = pool_->connect(cancellation);
    return exchange_headers(request, cancellation);
  }

  std::string_view next_piece() {
    if (!connection_) return {};
    const std::string_view piece =
        std::visit([&](auto& stream) { return wire::read_piece(stream, connection_->buffer, *parser_, *piece_); },
                   connection_->stream);
    if (piece.empty()) {
      if (parser_->keep_alive() && connection_->buffer.size() == 0) pool_->give_back(std::move(connection_));
      connection_ = nullptr;
      free_slot();
    }
    return piece;
  }

  // Whether the whole body has arrived already, and is small.
  bool body_at_hand() const {
    return parser_->is_done() || parser_->content_length_remaining().value_or(kLatest) <= connection_->buffer.size();
  }

  void free_slot() {
    if (std::exchange(holds_slot_, false)) pool_->slots.release();
  }

 private:
  Response exchange_headers(const Request& request, const Cancellation& cancellation) {
    wire::Message<true> message;
    message.method_string(request.method);
    message.target(pool_->prefix + request.target);
    message.set(wire::beast::field::host, pool_->authority);
    for (const auto& [name, value] : request.headers) message.insert(name, value);
    if (request.body.rest) {
      if (!message.has_content_length()) message.chunked(true);
    } else if (!request.body.start.empty() || message.has_content_length()) {
      message.content_length(request.body.start.size());
    }

    connection_->socket().wait_under(cancellation, kReplyPatience);
    connection_->socket().batch_reads(false);
    connection_->buffer.reserve(wire::kPieceBytes);
    parser_.emplace();
    return std::visit(
        [&](auto& stream) {
          wire::write(stream, message, request.body);
          Response response;
          do {
            parser_.emplace().skip(request.method == "HEAD");
            response.headers = wire::read_header(stream, connection_->buffer, *parser_);
            response.status = parser_->get().result_int();
          } while (response.status < 200);
          connection_->socket().batch_reads(request.reply_trickles);
          return response;
        },
        connection_->stream);
  }

  std::shared_ptr<Pool> pool_;
  bool holds_slot_ = true;
  std::unique_ptr<Connection> connection_;
  std::optional<wire::Parser<false>> parser_;
  std::unique_ptr<Piece> piece_ = std::make_unique_for_overwrite<Piece>();
};

Client::Client(const ClientOptions& options) : pool_(std::make_shared<Pool>(options)) {}

Response Client::send(const Request& request, const Cancellation& cancellation) const {
  // The prefix may be all that keeps a client to one tenant.
  if (!pool_->prefix.empty() && may_climb(request.path())) {
    fail(ErrorCode::InvalidArgument, "the path could lead out of the upstream's prefix");
  }
  const auto exchange = std::make_shared<Exchange>(pool_, cancellation);
  Response response = exchange->begin(request, cancellation);
  // An event stream never ends, and costs the server nothing while it waits.
  if (response.headers.get("Content-Type").starts_with("text/event-stream")) exchange->free_slot();
  response.body.rest = [exchange] { return exchange->next_piece(); };
  if (exchange->body_at_hand()) response.body.gather(kLatest);
  return response;
}

}  // namespace precis::http
