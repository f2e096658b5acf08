#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/time.h"

namespace precis::rules {

// The flags of `precis serve` that concern rules. A headers file holds lines of `Name: value`.
struct Options {
  std::vector<std::string> files;  // Or patterns.
  std::optional<Millis> interval;
  std::optional<Millis> query_offset;
  std::string upstream_headers_file;
  std::string write_url;  // Empty for the upstream's.
  std::string write_headers_file;

  std::vector<std::string> alertmanagers;
  std::string alertmanager_headers_file;
  std::vector<std::string> external_labels;  // NAME=VALUE
  std::string external_url;
  std::optional<Millis> resend_delay;
  std::optional<Millis> outage_tolerance;
  std::optional<Millis> grace_period;
  std::string ca_file;
};

}  // namespace precis::rules
