#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "http/server.h"

namespace precis::server {

// What a request must be, on top of showing any token that the server has. `Access` says which clients are trusted.
enum class Guard : std::uint8_t { None, Trusted, TrustedPost };

struct Endpoint {
  std::string_view path;  // One that ends in `*` takes each path that begins with the rest.
  Guard guard;
  http::Handler handle;  // A failure becomes a `refusal`.
};
using Endpoints = std::vector<Endpoint>;

}  // namespace precis::server
