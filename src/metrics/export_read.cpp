#include "metrics/export_read.h"

#include <ranges>

#include "metrics/json_reply.h"
#include "metrics/reply.h"
#include "metrics/settings.h"
#include "metrics/victoria.h"
#include "promql/claim.h"
#include "promql/printer.h"

namespace precis::metrics {
namespace {

constexpr std::size_t kExportedChunkSamples = 120;
constexpr std::string_view kExportPath = "/api/v1/export";

// It stores no NaN but the stale marker.
double value_of(const boost::json::value& value) {
  if (value.is_null()) return promql::kAbsent;
  if (value == "Infinity") return promql::kInfinity;
  return value == "-Infinity" ? -promql::kInfinity : value.to_number<double>();
}

ReadSeries series_of(std::size_t query, const boost::json::value& line) {
  const boost::json::array& times = line.at("timestamps").as_array();
  const boost::json::array& values = line.at("values").as_array();
  if (times.size() != values.size()) fail(ErrorCode::Corrupt, "an export has more times than values, or fewer");
  std::vector<Sample> samples;
  samples.reserve(times.size());
  for (std::size_t index = 0; index < times.size(); ++index) {
    const Time time = times[index].to_number<Time>();
    if (!kAllTime.contains(time)) fail(ErrorCode::Corrupt, "an export holds a time that cannot be");
    // Its queries count both.
    if (index > 0 && time <= samples.back().time) fail(ErrorCode::Unsupported, "a series has two samples at one time");
    samples.push_back({time, value_of(values[index])});
  }
  ReadSeries series{query, stored_labels_of(line.at("metric"))};
  for (const auto part : Samples(samples) | std::views::chunk(kExportedChunkSamples))
    series.chunks.push_back(XorChunk::encode(part));
  return series;
}

}  // namespace

std::vector<ReadSeries> read_export(const Upstream& upstream, std::span<const ReadQuery> queries,
                                    std::size_t bytes_limit, std::size_t series_limit, Meters& meters,
                                    const Cancellation& cancellation) {
  // A sample takes at least this many times more room as text than it will in memory.
  constexpr std::size_t kTextGrowth = 2;
  std::vector<ReadSeries> found;
  for (std::size_t query = 0; query < queries.size(); ++query) {
    // It takes no sample from further ahead, and searches each day of a span.
    const Interval span = queries[query].span.intersection({kEarliestPlainTime, wall_time() + (2 * kDay)});
    if (span.empty()) fail(ErrorCode::Unsupported, "VictoriaMetrics holds no such times");
    const http::Form form{{"match[]", promql::print(queries[query].matchers)},
                          {"start", time_text(span.from)},
                          {"end", time_text(span.to)}};
    http::Response response = upstream.send(form_request(std::string(kExportPath), form), cancellation);
    Upstream::require_success(response, kExportPath);
    std::string line;
    std::vector<promql::Claim> claims;
    meters.read_bytes +=
        Upstream::read_samples(response, kTextGrowth * bytes_limit, cancellation, [&](std::string_view piece) {
          claims.emplace_back(piece.size() / kTextGrowth, 1);
          for (std::size_t end = 0; (end = piece.find('\n')) != std::string_view::npos; piece.remove_prefix(end + 1)) {
            line += piece.substr(0, end);
            found.push_back(
                read_json(line, [&](const boost::json::value& object) { return series_of(query, object); }));
            line.clear();
          }
          line += piece;
          Settings::check_series(found.size(), series_limit);
        });
    if (!line.empty()) fail(ErrorCode::Corrupt, "an export ended inside a line");
  }
  return found;
}

}  // namespace precis::metrics
