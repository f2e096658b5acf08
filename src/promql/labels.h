#pragma once

#include <compare>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

namespace precis::promql {

inline constexpr std::string_view kMetricName = "__name__";

// Matches [a-zA-Z_][a-zA-Z0-9_]*, which every version takes without quotes.
bool is_plain_label_name(std::string_view name);
// Whether a label can stand in Labels and means the same to every version: some drop `__type__` and `__unit__`
// along with the metric's name.
bool is_supported_label(std::string_view name, std::string_view value);

struct Label {
  std::string_view name;
  std::string_view value;
};

// A label set, sorted by name, as one string "name\0value\0...". Comparing the strings orders sets as Prometheus does.
class Labels {
 public:
  class Iterator {
   public:
    explicit Iterator(const char* at) : at_(at) {}
    Label operator*() const {
      const std::string_view name(at_);
      return {name, std::string_view(name.end() + 1)};
    }
    Iterator& operator++() {
      at_ = (**this).value.end() + 1;
      return *this;
    }
    const char* data() const { return at_; }
    bool operator==(const Iterator&) const = default;

   private:
    const char* at_;
  };

  // From what `bytes()` gave.
  static Labels from_bytes(std::string_view bytes);

  Iterator begin() const { return Iterator(bytes_.data()); }
  Iterator end() const { return Iterator(bytes_.data() + bytes_.size()); }
  std::string_view bytes() const { return bytes_; }

  // A missing label has the empty value, and setting that value removes the label.
  std::string_view get(std::string_view name) const;
  Labels with(std::string_view name, std::string_view value) const;
  Labels without_name() const { return with(kMetricName, ""); }

  // For building a set in the order of its names.
  void append(std::string_view name, std::string_view value) {
    if (value.empty()) return;
    bytes_.append(name).push_back('\0');
    bytes_.append(value).push_back('\0');
  }
  void clear() { bytes_.clear(); }

  void save(auto& archive) const { archive(bytes_); }
  void load(auto& archive) { *this = from_bytes(archive.template take<std::string>()); }

  auto operator<=>(const Labels&) const = default;
  friend std::size_t hash_value(const Labels& labels) { return std::hash<std::string>()(labels.bytes_); }

 private:
  std::string bytes_;
};

}  // namespace precis::promql
