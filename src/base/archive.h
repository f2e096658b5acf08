#pragma once

#include <absl/functional/function_ref.h>
#include <boost/pfr/core.hpp>

#include <bit>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>

#include "base/interval.h"
#include "base/varint.h"

// Turns values into bytes for state files, and back. An aggregate is stored field by field, so adding or moving a
// field changes the format. Another class lists its members in `fields()`, or has `save` and `load`.
namespace precis {

static_assert(std::endian::native == std::endian::little, "numbers are stored as they lie in memory");

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };
template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;

class ArchiveWriter {
 public:
  // It is given the bytes a piece at a time, and never an empty one.
  using Sink = absl::FunctionRef<void(std::string_view)>;

  explicit ArchiveWriter(Sink sink) : sink_(sink) {}

  template <class... Items>
  void operator()(const Items&... items) {
    (put(items), ...);
    if (pending_.size() >= kPieceBytes) flush();
  }
  void count(std::size_t items) { put_varint(pending_, items); }
  void flush() {
    if (!pending_.empty()) sink_(pending_);
    pending_.clear();
  }

 private:
  static constexpr std::size_t kPieceBytes = 1 << 20;

  template <class T>
  void put(const T& item) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      pending_.append(reinterpret_cast<const char*>(&item), sizeof item);
    } else if constexpr (requires { item.save(*this); }) {
      item.save(*this);
    } else if constexpr (requires { item.fields(); }) {
      put(item.fields());
    } else if constexpr (std::convertible_to<T, std::string_view>) {
      count(item.size());
      pending_ += item;
    } else if constexpr (Optional<T>) {
      put(item.has_value());
      if (item) put(*item);
    } else if constexpr (TupleLike<T>) {
      std::apply(std::ref(*this), item);
    } else if constexpr (std::ranges::range<T>) {
      count(static_cast<std::size_t>(std::distance(item.begin(), item.end())));
      for (const auto& element : item) (*this)(element);
    } else {
      put(boost::pfr::structure_tie(item));
    }
  }

  Sink sink_;
  std::string pending_;
};

// Each call fails as corrupt on bytes that end too soon.
class ArchiveReader {
 public:
  // Yields the next piece, and an empty one at the end.
  using Source = absl::FunctionRef<std::string()>;

  explicit ArchiveReader(Source source) : source_(source) {}

  template <class... Items>
  void operator()(Items&... items) {
    (get(items), ...);
  }
  template <class T>
  T take() {
    T item{};
    get(item);
    return item;
  }
  std::size_t count() {
    refill();
    return take_varint(rest_);
  }

  static void require(bool condition) {
    if (!condition) fail(ErrorCode::Corrupt, "its contents make no sense");
  }
  void skip_rest() {
    for (rest_ = {}; !source_().empty();) {
    }
    has_ended_ = true;
  }
  void finish() { require(has_ended_ || (rest_.empty() && source_().empty())); }

 private:
  // The writer ends a piece only between two numbers or texts.
  void refill() {
    if (rest_.empty()) rest_ = piece_ = source_();
  }
  std::string_view bytes(std::size_t size) {
    if (size != 0) refill();
    require(size <= rest_.size());
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  template <class T>
  void get(T& item) {
    if constexpr (std::same_as<T, bool>) {
      item = take<std::uint8_t>() != 0;
    } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      bytes(sizeof item).copy(reinterpret_cast<char*>(&item), sizeof item);
    } else if constexpr (requires { item.load(*this); }) {
      item.load(*this);
    } else if constexpr (requires { item.fields(); }) {
      std::apply(std::ref(*this), item.fields());
    } else if constexpr (std::same_as<T, std::string>) {
      item = bytes(count());
    } else if constexpr (Optional<T>) {
      item = take<bool>() ? T(take<typename T::value_type>()) : std::nullopt;
    } else if constexpr (TupleLike<T>) {
      std::apply(std::ref(*this), item);
    } else if constexpr (std::ranges::range<T>) {
      item = T();
      for (std::size_t left = count(); left > 0; --left) get_element(item);
      if constexpr (requires { item.capacity(); }) item.shrink_to_fit();
    } else {
      std::apply(std::ref(*this), boost::pfr::structure_tie(item));
    }
  }

  template <class Container>
  void get_element(Container& container) {
    if constexpr (std::same_as<Container, IntervalSet>) {
      const auto part = take<Interval>();
      require(kAllTime.contains(part));
      container.add(part);
    } else if constexpr (requires { typename Container::mapped_type; }) {
      get(container[take<typename Container::key_type>()]);
    } else {
      get(container.emplace_back());
    }
  }

  Source source_;
  std::string piece_;
  std::string_view rest_;
  bool has_ended_ = false;
};

}  // namespace precis
