#include <snappy.h>

#include <algorithm>

#include "base/error.h"
#include "fuzz.h"
#include "metrics/write_request.h"
#include "promql/labels.h"

using namespace precis;

// The input is a message of either protocol. Whatever decodes has labels that are sorted, each once.
void fuzz(std::string_view input) {
  std::string compressed;
  snappy::Compress(input.data(), input.size(), &compressed);
  for (const auto protocol : {metrics::WriteProtocol::V1, metrics::WriteProtocol::V2}) {
    const auto batch = attempt([&] { return metrics::WriteBatch({protocol, compressed}); });
    for (std::size_t index = 0; batch && index < batch->size(); ++index) {
      const metrics::WrittenSeries series = (*batch)[index];
      const promql::Labels labels = promql::Labels::from_bytes(series.labels);
      require(labels.get(promql::kMetricName) == series.name, "the name is not among the labels");
      for (std::string_view previous; const auto [name, value] : labels) {
        require(std::exchange(previous, name) < name && !value.empty(), "the labels are not in order");
      }
    }
  }
}
