#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace precis::http {

// In order, with repeats. Names compare without regard to case.
class Headers {
 public:
  using Field = std::pair<std::string, std::string>;

  Headers() = default;
  Headers(std::initializer_list<Field> fields) : fields_(fields) {}

  void add(std::string_view name, std::string_view value) { fields_.emplace_back(name, value); }
  void remove(std::string_view name);
  // The first value, or nothing.
  std::string_view get(std::string_view name) const;
  // Without the fields that describe one connection, which a proxy must not pass on.
  Headers end_to_end() const;
  // "name:value" on a line each, which differs whenever the fields do.
  std::string lines() const;

  bool operator==(const Headers&) const = default;
  auto begin() const { return fields_.begin(); }
  auto end() const { return fields_.end(); }

 private:
  std::vector<Field> fields_;
};

// Yields the next piece of a body, valid until the next call; an empty piece is the end. Fails if the body is cut.
using BodyStream = std::function<std::string_view()>;

// A body is `start`, followed by whatever `rest` yields.
struct Body {
  std::string start;
  BodyStream rest = nullptr;

  // Moves the rest into `start`, unless there is more than `limit` bytes. Says whether `start` now holds it all.
  bool gather(std::size_t limit);
};

struct Request {
  std::string method = "GET";
  std::string target;
  Headers headers{};
  Body body{};
  // The reply comes as many small writes, and is of use only once it is whole.
  bool reply_trickles = false;
  // These two are set by the server.
  bool from_loopback = false;
  bool is_http_1_0 = false;

  std::string_view path() const { return std::string_view(target).substr(0, target.find('?')); }
  std::string_view query_string() const {
    return std::string_view(target).substr(std::min(path().size() + 1, target.size()));
  }
};

struct Response {
  unsigned status = 200;
  Headers headers{};
  Body body{};
};

// Text that may quote a request, made unable to end a header or to swell it.
std::string printable(std::string_view text);

using Form = std::vector<std::pair<std::string, std::string>>;

// Decodes a query string or a form body. Fails on a malformed one.
Form parse_form(std::string_view encoded);
std::string encode_form(const Form& form);

}  // namespace precis::http
