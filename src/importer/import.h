#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "http/client.h"

// From the files in which people already keep their queries to a workload.
namespace precis::importer {

struct Options {
  std::vector<std::string> files;
  std::optional<Millis> every;  // For queries whose file gives no period.
  std::map<std::string, std::vector<std::string>> variables;
  std::optional<Millis> scrape_interval;
  http::ClientOptions upstream;  // Asked for the values of dashboards' variables, if it has a URL.
  http::Headers headers;
  std::string data_folder;
};

// Told of each thing that is skipped or assumed, one line at a time.
using Tell = std::function<void(const std::string& line)>;

// The workload, as JSON. Fails on a file that cannot be read or is of no known kind, and if no query is left.
std::string import_files(const Options& options, const Tell& tell);

}  // namespace precis::importer
