#pragma once

#include "metrics/remote_read.h"

namespace precis::metrics {

// Raw samples from VictoriaMetrics's /api/v1/export. All or nothing, as a remote read is.
std::vector<ReadSeries> read_export(const Upstream& upstream, std::span<const ReadQuery> queries,
                                    std::size_t bytes_limit, std::size_t series_limit, Meters& meters,
                                    const Cancellation& cancellation);

}  // namespace precis::metrics
