#pragma once

#include <boost/asio/ssl.hpp>

#include <memory>
#include <optional>

#include "http/socket.h"

namespace precis::http {

using TlsContext = boost::asio::ssl::context;

// Fails, naming the file, unless these are a certificate and its key.
inline std::shared_ptr<TlsContext> server_context(const std::string& certificate_file, const std::string& key_file) {
  auto context = std::make_shared<TlsContext>(TlsContext::tls_server);
  SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
  // OpenSSL would ask the terminal for the password of an encrypted key.
  context->set_password_callback([](std::size_t, TlsContext::password_purpose) { return std::string(); });
  boost::system::error_code error;
  if (context->use_certificate_chain_file(certificate_file, error))
    fail(ErrorCode::InvalidArgument, "cannot load the certificate " + certificate_file + ": " + error.message());
  if (context->use_private_key_file(key_file, TlsContext::pem, error))
    fail(ErrorCode::InvalidArgument, "cannot load the key " + key_file + ": " + error.message());
  if (SSL_CTX_check_private_key(context->native_handle()) != 1)
    fail(ErrorCode::InvalidArgument, key_file + " is not the key of " + certificate_file);
  return context;
}

// An accepted connection, which is plain until `start_tls`.
class ServerStream {
 public:
  explicit ServerStream(Socket& socket) : socket_(socket) {}

  // Says whether the client began a handshake. Fails if it did not finish it.
  bool start_tls(TlsContext& context) {
    constexpr char kHandshakeRecord = 0x16;
    socket_.wait_for(POLLIN);
    char first = kHandshakeRecord;
    if (recv(socket_.lowest_layer().native_handle(), &first, 1, MSG_PEEK) == 1 && first != kHandshakeRecord)
      return false;
    boost::system::error_code error;
    if (tls_.emplace(socket_, context).handshake(boost::asio::ssl::stream_base::server, error))
      fail(ErrorCode::Unavailable, "TLS failed: " + error.message());
    return true;
  }

  bool is_tls() const { return tls_.has_value(); }

  // Tells the client that nothing was cut off, without waiting for its answer.
  void end_tls() {
    if (!tls_) return;
    SSL_set_shutdown(tls_->native_handle(), SSL_RECEIVED_SHUTDOWN);
    boost::system::error_code error;
    std::ignore = tls_->shutdown(error);
  }

  template <class Buffers>
  std::size_t read_some(const Buffers& buffers, boost::system::error_code& error) {
    return tls_ ? tls_->read_some(buffers, error) : socket_.read_some(buffers, error);
  }

  template <class Buffers>
  std::size_t write_some(const Buffers& buffers, boost::system::error_code& error) {
    return tls_ ? tls_->write_some(buffers, error) : socket_.write_some(buffers, error);
  }

  // Beast's stream concepts ask for these, though it calls only the two above.
  template <class Buffers>
  std::size_t read_some(const Buffers& buffers);
  template <class Buffers>
  std::size_t write_some(const Buffers& buffers);

 private:
  Socket& socket_;
  std::optional<boost::asio::ssl::stream<Socket&>> tls_;
};

}  // namespace precis::http
