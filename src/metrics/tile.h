#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "http/body_writer.h"
#include "promql/grid.h"
#include "promql/matrix.h"

namespace precis::metrics {

// A run of kept steps of one series, with their text in a reply, plain and compressed. Printing and compressing a
// number cost far more than computing it, so each is done once.
class Tile {
 public:
  static constexpr std::size_t kSteps = 64;

  Tile() { values_.fill(promql::kAbsent); }

  // Steps count from the tile's first.
  void store(std::size_t first, promql::ConstRow from);
  void clear(std::size_t first, std::size_t count);
  promql::ConstRow row(std::size_t first, std::size_t count) const;
  bool empty() const;

  bool is_printed(std::size_t end) const { return printed_ >= end; }
  // `steps` is the tile's own grid.
  void print(const promql::Grid& steps, std::size_t end);
  // Needs them printed. Each point begins with a comma.
  std::string_view text(std::size_t first, std::size_t count) const {
    return std::string_view(text_).substr(offsets_[first], offsets_[first + count] - offsets_[first]);
  }

  bool is_deflated() const { return !deflated_.empty() || text_.empty(); }
  // For the text of all the steps.
  void deflate() { deflated_ = http::deflate_alone(text_); }
  std::string_view deflated() const { return deflated_; }

  std::size_t bytes() const;

  void save(auto& archive) const { archive(values_, slack_ ? std::optional(*slack_) : std::nullopt); }
  void load(auto& archive) {
    archive(values_);
    if (const auto slack = archive.template take<std::optional<Values>>()) slack_ = std::make_unique<Values>(*slack);
  }

 private:
  using Values = std::array<double, kSteps>;

  void unprint(std::size_t first);

  std::string text_;
  std::string deflated_;
  std::size_t printed_ = 0;
  std::unique_ptr<Values> slack_;
  std::array<std::uint16_t, kSteps + 1> offsets_{};
  Values values_{};
};

}  // namespace precis::metrics
