#include "base/size.h"

#include <absl/strings/ascii.h>

#include <charconv>
#include <map>
#include <string>

namespace precis {

std::optional<std::uint64_t> parse_size(std::string_view text) {
  static const std::map<std::string, double> units{{"", 1},         {"b", 1},       {"kb", 1e3},     {"mb", 1e6},
                                                   {"gb", 1e9},     {"tb", 1e12},   {"kib", 0x1p10}, {"mib", 0x1p20},
                                                   {"gib", 0x1p30}, {"tib", 0x1p40}};
  double count = 0;
  const char* rest = std::from_chars(text.begin(), text.end(), count).ptr;
  const auto unit = units.find(absl::AsciiStrToLower(absl::StripAsciiWhitespace({rest, text.end()})));
  const double bytes = unit == units.end() ? 0 : count * unit->second;
  if (bytes >= 1 && bytes < 0x1p60) return static_cast<std::uint64_t>(bytes);
  return std::nullopt;
}

}  // namespace precis
