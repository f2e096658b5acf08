#pragma once

#include <istream>

#include "importer/document.h"
#include "importer/harvest.h"

// One reader for each kind of file.
namespace precis::importer {

// Prometheus's own default for rules.
inline constexpr Millis kUsualPeriod = kMinute;

bool is_dashboard(Node document);
void read_dashboard(Node dashboard, const Options& options, Harvest& harvest);

void read_rule_groups(Node groups, planner::Language language, const Options& options, Harvest& harvest);

bool is_query_log(const std::string& first_line);
void read_query_log(const std::string& first_line, std::istream& rest, const Options& options, Harvest& harvest);

void read_catalog(const std::string& data_folder, Harvest& harvest);
// Those of all scripts come before any query, which may then read a table of another file.
void read_sql_tables(const std::string& script, Harvest& harvest);
void read_sql_queries(const std::string& script, const std::string& name, const Options& options, Harvest& harvest);

}  // namespace precis::importer
