#pragma once

#include <functional>

#include "rules/alerts.h"
#include "rules/counters.h"
#include "rules/ends.h"

namespace precis::rules {

// What all groups share.
struct Surroundings {
  Query query;
  Write write;
  std::function<void(const Rule&, std::vector<Notice>)> notify;
  Site site;
  AlertSettings alerting;
  Counters counters{};
};

}  // namespace precis::rules
