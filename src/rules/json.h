#pragma once

#include <string>
#include <vector>

#include "rules/alerts.h"
#include "rules/status.h"

namespace precis::rules {

// An element of what Alertmanager's /api/v2/alerts takes.
std::string notice_json(const Notice& notice, const std::string& generator_url);

// In the shape of Prometheus's /api/v1/rules.
std::string rules_json(const std::vector<GroupStatus>& groups);

}  // namespace precis::rules
