#include "http/body_writer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <vector>

#include "base/parallel.h"

namespace precis::http {
namespace {

// Shorter runs of new text are stored as they are: building a Huffman table would cost more than sending them.
constexpr std::size_t kWorthDeflating = 4 << 10;
constexpr std::size_t kParallelSlice = 128 << 10;

template <class Integer>
void append_little_endian(std::string& out, Integer value) {
  for (std::size_t byte = 0; byte < sizeof value; ++byte) out += static_cast<char>(value >> (8 * byte));
}

void append_stored_block(std::string& out, std::string_view text, bool last) {
  out += static_cast<char>(last);
  append_little_endian(out, static_cast<std::uint16_t>(text.size()));
  append_little_endian(out, static_cast<std::uint16_t>(~text.size()));
  out += text;
}

}  // namespace

Encoding accepted_encoding(const Headers& request_headers) {
  const std::string offers = absl::AsciiStrToLower(request_headers.get("Accept-Encoding"));
  for (const std::string_view offer : absl::StrSplit(offers, ',')) {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(offer, ';');
    if (absl::StripAsciiWhitespace(parts.first) != "gzip") continue;
    double weight = 1;
    const bool refused = absl::SimpleAtod(parts.second.substr(parts.second.find('=') + 1), &weight) && weight == 0;
    return refused ? Encoding::Identity : Encoding::Gzip;
  }
  return Encoding::Identity;
}

std::string deflate_alone(std::string_view text) {
  // Not kept for each thread, since there is one for each connection.
  const auto stream = std::make_unique_for_overwrite<isal_zstream>();
  const std::size_t workspace_bytes =
      std::min<std::size_t>(ISAL_DEF_LVL1_MIN + (4 * text.size()), ISAL_DEF_LVL1_DEFAULT);
  const auto workspace = std::make_unique_for_overwrite<std::uint8_t[]>(workspace_bytes);
  std::string deflated(text.size() + (text.size() / 64) + 64, '\0');
  isal_deflate_stateless_init(stream.get());
  stream->level = 1;
  stream->level_buf = workspace.get();
  stream->level_buf_size = static_cast<std::uint32_t>(workspace_bytes);
  stream->flush = FULL_FLUSH;
  stream->next_in = reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
  stream->avail_in = static_cast<std::uint32_t>(text.size());
  stream->next_out = reinterpret_cast<std::uint8_t*>(deflated.data());
  stream->avail_out = static_cast<std::uint32_t>(deflated.size());
  if (isal_deflate_stateless(stream.get()) != COMP_OK) throw std::runtime_error("deflate failed");
  return deflated.substr(0, stream->total_out);
}

BodyWriter::BodyWriter(Encoding encoding) : encoding_(encoding) {
  using namespace std::string_view_literals;
  if (encoding_ == Encoding::Gzip) body_ = "\x1f\x8b\x08\0\0\0\0\0\0\xff"sv;
}

void BodyWriter::append(std::string_view text) { (encoding_ == Encoding::Gzip ? pending_ : body_) += text; }

void BodyWriter::append(std::string_view text, std::string_view deflated) {
  if (encoding_ == Encoding::Identity) {
    body_ += text;
    return;
  }
  flush();
  add_to_checksum(text);
  body_ += deflated;
}

std::string BodyWriter::finish() && {
  if (encoding_ == Encoding::Gzip) {
    flush();
    append_stored_block(body_, "", /*last=*/true);
    append_little_endian(body_, checksum_);
    append_little_endian(body_, length_);
  }
  return std::move(body_);
}

void BodyWriter::flush() {
  if (pending_.empty()) return;
  add_to_checksum(pending_);
  if (pending_.size() < kWorthDeflating) {
    append_stored_block(body_, pending_, /*last=*/false);
  } else {
    std::vector<std::string> slices(((pending_.size() - 1) / kParallelSlice) + 1);
    parallel_for(slices.size(), 2.0 * kParallelSlice, [&](std::size_t slice) {
      slices[slice] = deflate_alone(std::string_view(pending_).substr(slice * kParallelSlice, kParallelSlice));
    });
    for (const std::string& slice : slices) body_ += slice;
  }
  pending_.clear();
}

void BodyWriter::add_to_checksum(std::string_view text) {
  checksum_ = crc32_gzip_refl(checksum_, reinterpret_cast<const unsigned char*>(text.data()), text.size());
  length_ += static_cast<std::uint32_t>(text.size());
}

}  // namespace precis::http
