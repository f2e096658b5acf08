#include "fuzz.h"
#include "promql/metricsql_subset.h"
#include "promql/parser.h"
#include "promql/printer.h"
#include "promql/stitching.h"

using namespace precis::promql;

void fuzz(std::string_view input) {
  static const Dialect victoria = metricsql::dialect();
  const auto lead =
      stitchable_lead(input, 15'000, input.size() % 2 == 0 ? Evaluator::VictoriaMetrics : Evaluator::Prometheus);
  require(lead ? *lead >= 0 : !lead.error().message.empty(), "neither a lead nor a reason");
  if (!lead && lead.error().code != precis::ErrorCode::Unsupported) return;
  const auto expr = parse(input, victoria);
  require(!expr || print(*expr).contains("_over_time("), "the exact subset has a query with no window");
}
