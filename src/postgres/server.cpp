#include "postgres/server.h"

#include <fmt/format.h>
#include <boost/asio/write.hpp>

#include "http/listener.h"
#include "http/server_stream.h"
#include "postgres/catalog.h"
#include "postgres/conversation.h"
#include "postgres/scram.h"

namespace precis::postgres {
namespace {

namespace asio = boost::asio;

constexpr std::size_t kConnectionLimit = 1000;
constexpr auto kLoginTime = std::chrono::seconds(60);
// A pool keeps its connections idle for as long as it likes. TCP's keep-alive finds those whose client has vanished.
constexpr auto kIdlePatience = std::chrono::days(365);
constexpr auto kWritePatience = std::chrono::minutes(10);

// What the first message has in the place of a version.
constexpr std::uint32_t kCancelRequest = 80877102;
constexpr std::uint32_t kTlsRequest = 80877103;
constexpr std::uint32_t kGssRequest = 80877104;
constexpr std::uint32_t kVersion = 3 << 16;

class SocketWire : public Wire {
 public:
  SocketWire(http::Socket::Tcp tcp, const http::Shutdown& shutdown) : socket_(std::move(tcp)), shutdown_(shutdown) {
    socket_.lowest_layer().set_option(asio::socket_base::keep_alive(true));
    socket_.wait_under(Cancellation([this] { return shutdown_.requested(); }).within(kLoginTime), kLoginTime);
  }

  http::Socket& socket() { return socket_; }
  bool encrypted() const { return stream_.is_tls(); }

  void answer_request(char letter) { write({&letter, 1}); }
  void start_tls(std::shared_ptr<http::TlsContext> context) {
    tls_ = std::move(context);
    if (!stream_.start_tls(*tls_)) refuse(state::kProtocolViolation, "the client asked for TLS, and did not start it");
  }
  void finish() {
    flush();
    stream_.end_tls();
  }

  // RFC 5929's tls-server-end-point. Empty with no TLS, or for a signature that names no hash.
  std::string certificate_hash() {
    X509* const certificate = tls_ ? SSL_CTX_get0_certificate(tls_->native_handle()) : nullptr;
    int signed_with = NID_undef;
    if (!certificate || X509_get_signature_info(certificate, &signed_with, nullptr, nullptr, nullptr) != 1) return "";
    const EVP_MD* const hash =
        signed_with == NID_md5 || signed_with == NID_sha1 ? EVP_sha256() : EVP_get_digestbynid(signed_with);
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
    unsigned size = 0;
    if (!hash || X509_digest(certificate, hash, bytes.data(), &size) != 1) return "";
    return {bytes.begin(), bytes.begin() + size};
  }

  void set_idle(bool idle) {
    idle ? shutdown_.set_idle(socket_, kIdlePatience) : shutdown_.set_busy(socket_, kWritePatience);
  }

 private:
  static void require_open(const boost::system::error_code& error) {
    if (error) fail(ErrorCode::Unavailable, error.message());
  }

  std::size_t read_some(char* into, std::size_t most) override {
    boost::system::error_code error;
    const std::size_t count = stream_.read_some(asio::buffer(into, most), error);
    require_open(error);
    return count;
  }

  void write(std::string_view bytes) override {
    boost::system::error_code error;
    asio::write(stream_, asio::buffer(bytes), error);
    require_open(error);
  }

  http::Socket socket_;
  const http::Shutdown& shutdown_;
  std::shared_ptr<http::TlsContext> tls_;
  http::ServerStream stream_{socket_};
};

// The keys by which a second connection cancels what a first is running.
class CancelKeys {
 public:
  class Key {
   public:
    explicit Key(CancelKeys& all) : all_(all) {
      const std::scoped_lock lock(all_.mutex_);
      process_id = static_cast<std::int32_t>(++all_.issued_ % std::numeric_limits<std::int32_t>::max());
      put<std::int32_t>(bytes, process_id);
      bytes += random_bytes(4);
      all_.keys_[bytes] = this;
    }
    Key(const Key&) = delete;
    Key& operator=(const Key&) = delete;
    ~Key() {
      const std::scoped_lock lock(all_.mutex_);
      all_.keys_.erase(bytes);
    }

    std::int32_t process_id;
    std::string bytes;
    std::atomic<bool> interrupted = false;

   private:
    CancelKeys& all_;
  };

  void interrupt(const std::string& bytes) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = keys_.find(bytes); found != keys_.end()) found->second->interrupted = true;
  }

 private:
  std::mutex mutex_;
  std::uint64_t issued_ = 0;
  std::map<std::string, Key*> keys_;
};

std::shared_ptr<http::TlsContext> tls_context(const ServerOptions& options) {
  return options.tls_cert_file.empty() ? nullptr : http::server_context(options.tls_cert_file, options.tls_key_file);
}

// Tells a client that asks for a later minor version, or for extensions, what it gets.
std::map<std::string, std::string> read_startup(Wire& wire, std::uint32_t version, Reader& reader) {
  if (version >> 16 != kVersion >> 16) {
    refuse(state::kUnsupported, fmt::format("precis speaks protocol 3, not {}", version >> 16));
  }
  std::map<std::string, std::string> parameters;
  std::string extensions;
  int count = 0;
  for (std::string name; !(name = reader.text()).empty();) {
    const std::string value = reader.text();
    if (!name.starts_with("_pq_.")) {
      parameters[name] = value;
      continue;
    }
    put_text(extensions, name);
    ++count;
  }
  if (version == kVersion && count == 0) return parameters;
  std::string body;
  put<std::int32_t>(body, kVersion);
  put<std::int32_t>(body, count);
  wire.send('v', body + extensions);
  return parameters;
}

}  // namespace

class Server::Doorway {
 public:
  Doorway(sql::Database& database, const ServerOptions& options)
      : options_(options),
        sessions_(database, options.time_limit, catalog_functions()),
        tls_(tls_context(options)),
        listener_(options.listen, kConnectionLimit, std::bind_front(&Doorway::serve, this)) {}

  std::string address() const { return listener_.address(); }
  void reload_certificate() { tls_ = tls_context(options_); }

 private:
  void serve(http::Socket::Tcp tcp, const http::Shutdown& shutdown, bool admitted) {
    SocketWire wire(std::move(tcp), shutdown);
    try {
      greet(wire, shutdown, admitted);
    } catch (const Refusal& refusal) {
      wire.report("FATAL", refusal.code, refusal.message);
    } catch (const Failure& failure) {
      if (failure.error.code != ErrorCode::Cancelled || !shutdown.requested()) throw;
      wire.report("FATAL", state::kShuttingDown, "precis is shutting down");
    }
    wire.finish();
  }

  void greet(SocketWire& wire, const http::Shutdown& shutdown, bool admitted) {
    // One request for each kind of encryption may come first.
    for (int requests = 0;; ++requests) {
      const std::string first = wire.receive_first();
      Reader reader(first);
      const auto version = reader.number<std::uint32_t>();
      if (version == kCancelRequest) return keys_.interrupt(std::string(reader.rest()));
      if (version != kTlsRequest && version != kGssRequest) {
        if (!admitted) {
          refuse(state::kTooManyConnections, fmt::format("precis serves at most {} connections", kConnectionLimit));
        }
        return log_in(wire, shutdown, read_startup(wire, version, reader));
      }
      reader.require(requests < 2 && !wire.encrypted());
      const std::shared_ptr<http::TlsContext> tls = version == kTlsRequest ? tls_.load() : nullptr;
      wire.answer_request(tls ? 'S' : 'N');
      if (tls) wire.start_tls(tls);
    }
  }

  // Deriving its keys is slow by design, so that is done once for each password.
  std::optional<Scram> current_scram() {
    const std::string password = options_.password();
    const std::scoped_lock lock(mutex_);
    if (std::exchange(password_, password) != password) scram_.reset();
    if (!scram_ && !password.empty()) scram_.emplace(password);
    return scram_;
  }

  void authenticate(SocketWire& wire) {
    const std::optional<Scram> scram = current_scram();
    if (!http::is_from_loopback(wire.socket())) {
      if (!scram) refuse(state::kNotAdmitted, "a client on another machine needs a server with --token-file");
      if (tls_.load() && !wire.encrypted()) refuse(state::kNotAdmitted, "a client on another machine must use TLS");
    }
    if (scram) scram->authenticate(wire, wire.certificate_hash());
    wire.send('R', std::string(sizeof(std::int32_t), '\0'));
  }

  void log_in(SocketWire& wire, const http::Shutdown& shutdown, std::map<std::string, std::string> startup) {
    authenticate(wire);
    CancelKeys::Key key(keys_);
    const Cancellation gone([&] { return wire.socket().ready(POLLRDHUP) || shutdown.overdue(); });
    Backend backend(sessions_, {std::move(startup), key.process_id, gone, key.interrupted, options_.witness});
    wire.send('K', key.bytes);
    converse(wire, backend, [&](bool idle) {
      if (idle ? shutdown.requested() : shutdown.overdue()) refuse(state::kShuttingDown, "precis is shutting down");
      wire.set_idle(idle);
    });
  }

  const ServerOptions options_;
  sql::SessionPool sessions_;
  std::mutex mutex_;
  std::string password_;
  std::optional<Scram> scram_;
  std::atomic<std::shared_ptr<http::TlsContext>> tls_;
  CancelKeys keys_;
  http::TcpListener listener_;
};

Server::Server(sql::Database& database, const ServerOptions& options)
    : doorway_(std::make_unique<Doorway>(database, options)) {}

Server::~Server() = default;

std::string Server::address() const { return doorway_->address(); }

void Server::reload_certificate() { doorway_->reload_certificate(); }

}  // namespace precis::postgres
