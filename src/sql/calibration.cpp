#include "sql/calibration.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include "base/timing.h"
#include "tables/engine.h"
#include "tables/sql_text.h"

namespace precis::sql {

void calibrate_tables(planner::OperationCosts& costs) {
  constexpr double kRows = 1'000'000;
  constexpr double kGroups = 100'000;
  std::string name = std::filesystem::temp_directory_path() / "precis-XXXXXX";
  if (const int made = mkstemp(name.data()); made < 0 || close(made) != 0)
    fail(ErrorCode::Unavailable, "cannot create " + name);
  const ScratchFile file(name);

  tables::Engine engine({});
  tables::Connection connection(engine);
  connection.run(
      fmt::format("COPY (SELECT 'service-' || hash(range) % 25 AS service, 'region-' || hash(range + 1) % 4 AS region,"
                  " hash(range + 2) % {:.0f} AS id, hash(range + 3) % 1000000 / 100 AS value FROM range({:.0f})) TO {} "
                  "(FORMAT parquet)",
                  kGroups, kRows, tables::quoted_text(name)));
  const auto cost_of = [&](std::string_view measure, std::string_view rest = "") {
    const std::string query =
        fmt::format("SELECT {} FROM read_parquet({}) {}", measure, tables::quoted_path(name), rest);
    return time_of([&] { connection.collect(query, std::nullopt); }, 3).cpu;
  };

  costs.table_statement = cost_of("sum(value)", "WHERE value < 0 GROUP BY service");
  const double scan = cost_of("sum(value)");
  const double grouped = cost_of("sum(value)", "GROUP BY service");
  costs.table_row = cost_each(scan - costs.table_statement, kRows);
  costs.table_key = cost_each(cost_of("sum(value)", "GROUP BY service, region") - scan, 2 * kRows);
  costs.table_distinct_row = cost_each(cost_of("count(DISTINCT id)", "GROUP BY service") - grouped, kRows);
  costs.table_sorted_row = cost_each(cost_of("quantile_cont(value, 0.99)", "GROUP BY service") - grouped, kRows);
  costs.table_sketched_row =
      cost_each(cost_of("precis_sketch_ddsketch(value, 35, 1)", "GROUP BY service") - grouped, kRows);

  const tables::RowsPtr states = connection.collect(
      fmt::format(
          "SELECT id % 100 AS key, precis_sketch_ddsketch(value, 35, 1) AS state FROM read_parquet({}) GROUP BY id",
          tables::quoted_path(name)),
      std::nullopt);
  const std::string merge = fmt::format("SELECT precis_merge_ddsketch(state) FROM {} GROUP BY key",
                                        connection.scan(tables::RowScan{states->columns, {states}}));
  costs.table_state = cost_each(time_of([&] { connection.collect(merge, std::nullopt); }, 3).cpu, kGroups);
}

}  // namespace precis::sql
