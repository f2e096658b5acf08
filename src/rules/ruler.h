#pragma once

#include <memory>
#include <string>

#include "rules/counters.h"
#include "rules/ends.h"
#include "rules/options.h"

namespace precis::rules {

// Evaluates Prometheus's rule files for as long as it lives. Safe to call from many threads.
class Ruler {
 public:
  // Fails on a wrong option, a bad rule file, or a write end that will never take samples.
  Ruler(const Options& options, Query query, Write write);
  Ruler(const Ruler&) = delete;
  Ruler& operator=(const Ruler&) = delete;
  ~Ruler();

  // Reads the files again. If it fails, the old rules go on.
  void reload();

  const Counters& counters() const;
  // In the shape of Prometheus's /api/v1/rules.
  std::string rules_json() const;

 private:
  class Groups;
  std::unique_ptr<Groups> groups_;
};

}  // namespace precis::rules
