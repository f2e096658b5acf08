#include <fmt/format.h>

#include "importer/readers.h"

namespace precis::importer {

void read_rule_groups(Node groups, planner::Language language, const Options& options, Harvest& harvest) {
  for (const Node group : groups.items()) {
    const std::string title = group["name"].text();
    const std::string interval = group["interval"].text();
    const std::optional<Millis> own = interval.empty() || interval == "0" ? 0 : parse_duration(interval);
    if (!own) {
      harvest.skip(title, fmt::format("its interval, '{}', is not a duration", interval));
      continue;
    }
    if (!group["rules"].is_list()) harvest.skip(title, "it has no list of 'rules'");
    for (const Node rule : group["rules"].items()) {
      const std::string name = rule[rule["record"] ? "record" : "alert"].text();
      if (name.empty() || !rule["expr"]) {
        harvest.skip(name.empty() ? "a rule of " + title : name, "it needs 'record' or 'alert', and 'expr'");
        continue;
      }
      harvest.add({.name = name,
                   .language = language,
                   .text = rule["expr"].text(),
                   .every = own > 0 ? *own : options.every.value_or(kUsualPeriod)});
    }
  }
}

}  // namespace precis::importer
