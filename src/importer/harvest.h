#pragma once

#include <set>
#include <tuple>

#include "importer/import.h"
#include "planner/workload.h"

namespace precis::importer {

// The workload so far, and the account of what was left out of it.
class Harvest {
 public:
  explicit Harvest(Tell tell) : tell_(std::move(tell)) {}

  // The file that the lines from now on are about.
  void begin(std::string file) { file_ = std::move(file); }

  // Skips one that does not parse. One that is there already keeps the shorter of the two periods.
  void add(planner::WorkloadQuery query);
  void skip(std::string_view what, std::string_view reason);
  // Said once for each file.
  void note(const std::string& assumption);

  planner::Facts facts;

  std::string finish();

 private:
  void say(const std::string& line) const;

  Tell tell_;
  std::string file_;
  std::vector<planner::WorkloadQuery> queries_;
  std::map<std::tuple<planner::Language, std::string, Millis, Millis>, std::size_t> places_;
  std::set<std::string> names_;
  std::map<std::string, int> name_uses_;
  std::set<std::string> notes_;
  std::size_t skipped_ = 0;
  std::size_t repeats_ = 0;
};

}  // namespace precis::importer
