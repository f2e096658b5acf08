#include "planner/wording.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <span>

#include "summary/dd_sketch.h"

namespace precis::planner {
namespace {

std::string scaled(double amount, double factor, std::initializer_list<std::string_view> units) {
  const auto* unit = units.begin();
  for (; amount >= 999.5 && unit + 1 != units.end(); ++unit) amount /= factor;
  return amount < 999.5 ? fmt::format("{:.3g} {}", amount, *unit) : fmt::format("{:.0f} {}", amount, *unit);
}

}  // namespace

std::string describe_bytes(double bytes) { return scaled(bytes, 1024, {"B", "KiB", "MiB", "GiB", "TiB"}); }
std::string describe_time(double nanoseconds) { return scaled(nanoseconds / 1e6, 1000, {"ms", "s"}); }

std::vector<std::pair<std::string_view, double>> parameters_of(const Form& form) {
  using summary::SketchFamily;
  if (!form.sketch) return {};
  const auto [family, shape, series] = *form.sketch;
  if (family == SketchFamily::Kll || family == SketchFamily::Kmv) return {{"k", shape.width}};
  if (family == SketchFamily::DDSketch) return {{"alpha", summary::DDSketch::relative_error(shape)}};
  if (family == SketchFamily::Hll) return {{"p", std::countr_zero(shape.width)}};
  return {{"width", shape.width}, {"rows", shape.rows}};
}

std::string describe_form(const Form& form) {
  std::string text(form.name());
  for (const char* separator = "("; const auto& [name, value] : parameters_of(form)) {
    text += fmt::format("{}{}={:.{}g}", std::exchange(separator, ", "), name, value, value < 1 ? 3 : 9);
  }
  return form.sketch ? text + ')' : text;
}

std::string describe_panes(Millis width, int levels) {
  return format_duration(width) + " panes" + (levels > 1 ? fmt::format(" in {} levels", levels) : "");
}

std::string one_line(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(line, [](unsigned char letter) { return absl::ascii_iscntrl(letter); }, ' ');
  return line;
}

std::string counted(std::size_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

}  // namespace precis::planner
