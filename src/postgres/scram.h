#pragma once

#include <string>
#include <string_view>

#include "postgres/wire.h"

namespace precis::postgres {

// The server's side of SCRAM-SHA-256 (RFC 5802 and 7677), for one password that all users share.
class Scram {
 public:
  explicit Scram(std::string_view password);

  // Refuses a client that does not prove that it knows the password. With the hash of the certificate that TLS showed,
  // a client may also bind its proof to that.
  void authenticate(Wire& wire, std::string_view certificate_hash) const;

 private:
  std::string salt_;
  std::string stored_key_;
  std::string server_key_;
};

std::string random_bytes(std::size_t count);

}  // namespace precis::postgres
