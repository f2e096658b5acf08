#pragma once

#include <bit>

#include <span>
#include <string>
#include <vector>

#include "base/varint.h"
#include "summary/sketch.h"

// An encoded sketch is a version, a family and a shape, the family's own fields, and a CRC32C of all that.
namespace precis::summary {

static_assert(std::endian::native == std::endian::little, "arrays are encoded as they lie in memory");

class Encoder {
 public:
  Encoder(SketchFamily family, Shape shape);

  void number(std::uint64_t value) { put_varint(out_, value); }
  template <class Item>
  void array(const std::vector<Item>& items) {
    number(items.size());
    if (!items.empty()) out_.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item));
  }

  std::string finish();

 private:
  std::string out_;
};

// Each call fails on what no Encoder could have written.
class Decoder {
 public:
  // The checksum takes longer than a merge, so it may be skipped for bytes that another one has vouched for.
  enum class Check : std::uint8_t { Checksum, FormOnly };
  Decoder(SketchFamily family, std::string_view encoded, Check check = Check::Checksum);

  Shape shape() const { return shape_; }
  std::uint64_t number() { return take_varint(rest_); }
  template <class Item>
  std::string_view array_bytes() {
    const std::uint64_t size = number();
    require(size <= rest_.size() / sizeof(Item), "an array runs past the end");
    const std::string_view bytes = rest_.substr(0, size * sizeof(Item));
    rest_.remove_prefix(bytes.size());
    return bytes;
  }
  template <class Item>
  std::vector<Item> array() {
    const std::string_view bytes = array_bytes<Item>();
    std::vector<Item> items(bytes.size() / sizeof(Item));
    bytes.copy(reinterpret_cast<char*>(items.data()), bytes.size());
    return items;
  }

  void require(bool condition, std::string_view otherwise) const;
  void finish() const { require(rest_.empty(), "it has bytes left over"); }

 private:
  SketchFamily family_;
  std::string_view rest_;
  Shape shape_;
};

// `read` fills an empty sketch of the encoded shape.
template <class S, class Read>
Result<S> decode_with(std::string_view encoded, Read read) {
  return attempt([&] {
    Decoder decoder(S::kFamily, encoded);
    S sketch(decoder.shape());
    read(decoder, sketch);
    decoder.finish();
    return sketch;
  });
}

}  // namespace precis::summary
