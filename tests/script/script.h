#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "promql/grid.h"
#include "promql/labels.h"

// The commands of Prometheus's test scripts.
namespace precis::script {

struct Point {
  enum class Kind : std::uint8_t { Missing, Float, Histogram };
  Kind kind = Kind::Missing;
  double value = 0;
};

struct SeriesLine {
  promql::Labels labels;
  std::vector<Point> points{};
  bool gives_start_times = false;  // `@st`
};

struct Clear {};

struct Load {
  Millis gap = 0;
  bool adds_native_histograms = false;
  std::vector<SeriesLine> series{};
};

// `expect warn`, `expect info` and their opposites.
struct Annotations {
  bool wanted = false;
  bool forbidden = false;
  std::vector<std::string> patterns{};  // If there are any, they and the annotations must match each other.
};

struct Eval {
  std::size_t line = 0;
  std::string query{};
  Interval times{};
  Millis step = 0;  // Zero for an instant query.

  bool fails = false;
  bool ordered = false;
  Annotations warnings{};
  Annotations infos{};
  std::optional<std::string> text{};
  std::optional<promql::Grid> range_vector{};
  std::vector<SeriesLine> series{};  // A scalar has no labels.
};

using Command = std::variant<Clear, Load, Eval>;

// Fails, naming the line, on what is not a script.
std::vector<Command> read_script(std::string_view text);

}  // namespace precis::script
