#include "summary/encoding.h"

#include <crc32c/crc32c.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace precis::summary {
namespace {

constexpr std::uint64_t kVersion = 1;
using Checksum = std::array<char, 4>;

Checksum checksum_of(std::string_view bytes) { return std::bit_cast<Checksum>(crc32c::Crc32c(bytes)); }

}  // namespace

Encoder::Encoder(SketchFamily family, Shape shape) {
  number(kVersion);
  number(std::to_underlying(family));
  number(shape.width);
  number(shape.rows);
}

std::string Encoder::finish() { return std::move(out_.append_range(checksum_of(out_))); }

Decoder::Decoder(SketchFamily family, std::string_view encoded, Check check) : family_(family) {
  require(encoded.size() > sizeof(Checksum), "it is too short");
  rest_ = encoded.substr(0, encoded.size() - sizeof(Checksum));
  require(check == Check::FormOnly || std::ranges::equal(checksum_of(rest_), encoded.substr(rest_.size())),
          "it fails its checksum");
  if (const std::uint64_t version = number(); version != kVersion) {
    fail(ErrorCode::Unsupported, fmt::format("a {} is encoded in version {}, and this precis reads version {}",
                                             name_of(family), version, kVersion));
  }
  if (const std::uint64_t found = number(); found != std::to_underlying(family)) {
    require(found < kSketchNames.size(), "its family is unknown");
    fail(ErrorCode::InvalidArgument, fmt::format("expected a {}, found a {}", name_of(family), kSketchNames.at(found)));
  }
  const auto dimension = [this] { return static_cast<std::uint32_t>(std::min<std::uint64_t>(number(), ~0U)); };
  shape_ = {dimension(), dimension()};
}

void Decoder::require(bool condition, std::string_view otherwise) const {
  if (!condition) fail(ErrorCode::Corrupt, fmt::format("an encoded {} is corrupt: {}", name_of(family_), otherwise));
}

}  // namespace precis::summary
