#pragma once

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/write.hpp>

#include <limits>
#include <span>

#include "base/error.h"
#include "http/message.h"

// Streams messages through Beast, in the same way for the client and the server.
namespace precis::http::wire {

namespace beast = boost::beast::http;

inline constexpr std::size_t kPieceBytes = 64 << 10;
inline constexpr std::uint32_t kHeaderLimit = 1 << 20;

template <bool IsRequest>
using Message = beast::message<IsRequest, beast::buffer_body>;
template <bool IsRequest>
using Parser = beast::parser<IsRequest, beast::buffer_body>;

inline void check(const boost::system::error_code& error) {
  if (!error || error == beast::error::need_buffer) return;
  if (error == beast::error::header_limit) fail(ErrorCode::TooLarge, "the header is larger than 1 MiB");
  fail(ErrorCode::Unavailable, error.message());
}

template <class Stream, bool IsRequest>
Headers read_header(Stream& stream, boost::beast::flat_buffer& buffer, Parser<IsRequest>& parser) {
  parser.header_limit(kHeaderLimit);
  parser.body_limit(std::numeric_limits<std::uint64_t>::max());
  boost::system::error_code error;
  beast::read_header(stream, buffer, parser, error);
  check(error);
  parser.eager(true);
  Headers headers;
  for (const auto& field : parser.get()) headers.add(field.name_string(), field.value());
  return headers;
}

// Whatever has arrived of the body, but at least one byte unless it has ended.
template <class Stream, bool IsRequest>
std::string_view read_piece(Stream& stream, boost::beast::flat_buffer& buffer, Parser<IsRequest>& parser,
                            std::span<char> piece) {
  auto& body = parser.get().body();
  body.data = piece.data();
  body.size = piece.size();
  // Beast's own read_some would wait for the next chunk even with this one at hand.
  while (!parser.is_done() && body.size == piece.size()) {
    boost::system::error_code error = beast::error::need_more;
    if (buffer.size() != 0) buffer.consume(parser.put(buffer.data(), error));
    if (error == beast::error::need_more) {
      error = {};
      if (body.size == piece.size()) buffer.commit(stream.read_some(buffer.prepare(piece.size()), error));
      if (error == boost::asio::error::eof) parser.put_eof(error);
    }
    check(error);
  }
  return {piece.data(), piece.size() - body.size};
}

// The header leaves with the start of the body, and each later piece as soon as it is there.
template <class Stream, bool IsRequest>
void write(Stream& stream, Message<IsRequest>& message, const Body& body) {
  beast::serializer<IsRequest, beast::buffer_body> serializer(message);
  const auto send = [&](std::string_view piece, bool more) {
    message.body() = {piece.empty() ? nullptr : const_cast<char*>(piece.data()), piece.size(), more};
    boost::system::error_code error;
    if (piece.empty() && more) {
      beast::write_header(stream, serializer, error);
    } else {
      beast::write(stream, serializer, error);
    }
    check(error);
  };
  send(body.start, body.rest != nullptr);
  for (bool more = body.rest != nullptr; more;) {
    const std::string_view piece = body.rest();
    more = !piece.empty();
    send(piece, more);
  }
}

}  // namespace precis::http::wire
