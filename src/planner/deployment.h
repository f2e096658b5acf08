#pragma once

#include <array>
#include <limits>
#include <string_view>

#include "base/time.h"

namespace precis::planner {

// Nanoseconds of CPU for each kind of work. The defaults are what `precis calibrate` measures on the machine of
// docs/benchmarks.md, rounded. It runs hot, so the costs of a request and of a series are from a running server.
struct OperationCosts {
  // The upstream evaluating a query.
  double upstream_request = 150'000;
  double upstream_series = 3'000;
  double upstream_sample = 45;
  double upstream_step = 100;
  double upstream_window_sample = 2;
  double upstream_sorted_sample = 50;
  // The upstream sending samples: whole chunks, the newest few of each series, or one series by itself.
  double upstream_read_series = 13'000;
  double upstream_read_sample = 6;
  double upstream_tail_series = 5'500;
  double upstream_tail_sample = 50;
  double upstream_straggler = 25'000;

  // precis exchanging one request and reply, and taking in what a read brings.
  double request = 150'000;
  double read_series = 700;
  double read_sample = 1;
  double tail_sample = 40;
  // Evaluating.
  double series = 300;
  double sample = 5.3;
  double sorted_sample = 7;
  double bucketed_sample = 6;
  double step = 15;
  double group = 150;
  double printed_point = 100;
  // Merging an exact state, starting on a sketch or a sorted run, and each byte of a sketch that is sorted or added.
  double merge = 7;
  double sketch_merge = 50;
  double merged_key_byte = 0.4;
  double merged_count_byte = 0.03;

  // SQL: a statement, and for each row its scan, each key, an exact distinct count, an exact quantile and a sketch.
  double table_statement = 400'000;
  double table_row = 6;
  double table_key = 4;
  double table_distinct_row = 100;
  double table_sorted_row = 20;
  double table_sketched_row = 4;
  double table_state = 90;
};

struct NamedCost {
  std::string_view name;
  double OperationCosts::* field;
};

inline constexpr auto kOperationCosts = std::to_array<NamedCost>({
    {"upstream_request", &OperationCosts::upstream_request},
    {"upstream_series", &OperationCosts::upstream_series},
    {"upstream_sample", &OperationCosts::upstream_sample},
    {"upstream_step", &OperationCosts::upstream_step},
    {"upstream_window_sample", &OperationCosts::upstream_window_sample},
    {"upstream_sorted_sample", &OperationCosts::upstream_sorted_sample},
    {"upstream_read_series", &OperationCosts::upstream_read_series},
    {"upstream_read_sample", &OperationCosts::upstream_read_sample},
    {"upstream_tail_series", &OperationCosts::upstream_tail_series},
    {"upstream_tail_sample", &OperationCosts::upstream_tail_sample},
    {"upstream_straggler", &OperationCosts::upstream_straggler},
    {"request", &OperationCosts::request},
    {"read_series", &OperationCosts::read_series},
    {"read_sample", &OperationCosts::read_sample},
    {"tail_sample", &OperationCosts::tail_sample},
    {"series", &OperationCosts::series},
    {"sample", &OperationCosts::sample},
    {"sorted_sample", &OperationCosts::sorted_sample},
    {"bucketed_sample", &OperationCosts::bucketed_sample},
    {"step", &OperationCosts::step},
    {"group", &OperationCosts::group},
    {"printed_point", &OperationCosts::printed_point},
    {"merge", &OperationCosts::merge},
    {"sketch_merge", &OperationCosts::sketch_merge},
    {"merged_key_byte", &OperationCosts::merged_key_byte},
    {"merged_count_byte", &OperationCosts::merged_count_byte},
    {"table_statement", &OperationCosts::table_statement},
    {"table_row", &OperationCosts::table_row},
    {"table_key", &OperationCosts::table_key},
    {"table_distinct_row", &OperationCosts::table_distinct_row},
    {"table_sorted_row", &OperationCosts::table_sorted_row},
    {"table_sketched_row", &OperationCosts::table_sketched_row},
    {"table_state", &OperationCosts::table_state},
});

// What a plan, or a part of it, takes in the steady state. CPU is in nanoseconds a second.
struct Usage {
  double cpu = 0;
  double upstream_cpu = 0;
  double memory = 0;
  double disk = 0;

  Usage operator+(const Usage& more) const {
    return {cpu + more.cpu, upstream_cpu + more.upstream_cpu, memory + more.memory, disk + more.disk};
  }
  Usage operator*(double factor) const { return {cpu * factor, upstream_cpu * factor, memory * factor, disk * factor}; }
};

// For one second of a core, or of a GiB.
struct Prices {
  std::string_view name = "custom";
  double cpu_second = 0;
  double memory_gib_second = 0;
  double disk_gib_second = 0;

  double of(const Usage& usage) const {
    constexpr double kGiB = 1 << 30;
    return ((usage.cpu + usage.upstream_cpu) / 1e9 * cpu_second) + (usage.memory / kGiB * memory_gib_second) +
           (usage.disk / kGiB * disk_gib_second);
  }
};

// In US dollars. The first is the default: memory under the limit has been set aside already, so it is charged only
// enough to keep the planner from spending much of it on very little time.
inline constexpr std::array kPriceLists{Prices{"reserved-memory", 0.000011244, 0.0000001235},
                                        Prices{"aws-fargate-us-east-1", 0.000011244, 0.000001235}};

struct Deployment {
  Millis max_staleness = kSecond;
  double memory_limit = std::numeric_limits<double>::infinity();
  bool raw_data_retained = true;
  bool query_time_results_retained = true;
  Prices prices = kPriceLists.front();
  OperationCosts costs{};
};

}  // namespace precis::planner
