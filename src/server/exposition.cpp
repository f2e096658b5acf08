#include "server/exposition.h"

#include <fmt/format.h>

namespace precis::server {
namespace {

std::string heading(std::string_view name, std::string_view help) {
  return fmt::format("# HELP precis_{0} {1}\n# TYPE precis_{0} {2}\n", name, help,
                     name.ends_with("_total") ? "counter" : "gauge");
}

}  // namespace

std::string single_metric(std::string_view name, std::string_view help, std::uint64_t value) {
  return heading(name, help) + fmt::format("precis_{} {}\n", name, value);
}

std::string metric_by_label(std::string_view name, std::string_view help, std::string_view label,
                            const LabelledValues& values) {
  std::string text = heading(name, help);
  for (const auto& [key, value] : values) text += fmt::format("precis_{}{{{}=\"{}\"}} {}\n", name, label, key, value);
  return text;
}

}  // namespace precis::server
