#include "server/own_metrics.h"

#include <fmt/format.h>

namespace precis::server {
namespace {

std::string heading(std::string_view name, std::string_view help) {
  return fmt::format("# HELP precis_{0} {1}\n# TYPE precis_{0} {2}\n", name, help,
                     name.ends_with("_total") ? "counter" : "gauge");
}

template <class Names, class Values>
std::string by_label(std::string_view name, std::string_view help, std::string_view label, const Names& names,
                     const Values& values) {
  LabelledValues labelled;
  for (std::size_t index = 0; index < names.size(); ++index) labelled.emplace_back(names[index], values[index]);
  return metric_by_label(name, help, label, labelled);
}

}  // namespace

std::string single_metric(std::string_view name, std::string_view help, std::uint64_t value) {
  return heading(name, help) + fmt::format("precis_{} {}\n", name, value);
}

std::string metric_by_label(std::string_view name, std::string_view help, std::string_view label,
                            const LabelledValues& values) {
  std::string text = heading(name, help);
  for (const auto& [key, value] : values) text += fmt::format("precis_{}{{{}=\"{}\"}} {}\n", name, label, key, value);
  return text;
}

void TableCounts::note(const http::Request& request, const http::Response& response) {
  const bool succeeded = response.status == 200;
  if (request.path().starts_with("/precis/tables/")) ++(succeeded ? batches_ : refused_batches_);
  if (request.path() != "/precis/sql") return;
  ++(!succeeded ? errors_ : (response.headers.get("X-Precis-Execution") == "summary" ? summary_ : raw_));
}

std::string TableCounts::own_page() const {
  return metric_by_label("sql_requests_total", "Requests to /precis/sql, by how their last statement was answered.",
                         "execution", {{"summary", summary_}, {"raw", raw_}, {"error", errors_}}) +
         metric_by_label("table_batches_total", "Batches of rows sent to /precis/tables.", "outcome",
                         {{"appended", batches_}, {"refused", refused_batches_}});
}

std::string own_metrics(const QueryCounts& queries, const metrics::Meters& meters) {
  constexpr auto single = single_metric;
  return by_label("queries_total", "Queries, by how they were answered.", "execution", kExecutionNames, queries) +
         by_label("state_bytes", "Memory that counts toward --memory-limit.", "kind", metrics::kHoldingNames,
                  meters.bytes) +
         single("series", "Series that feeds follow.", meters.series) +
         single("evictions_total", "Pieces of state dropped to stay under --memory-limit.", meters.evictions) +
         single("remote_reads_total", "Reads of raw samples sent to the upstream.", meters.reads) +
         single("remote_read_bytes_total", "Bytes of raw samples received.", meters.read_bytes) +
         single("tail_reads_total", "Rereads of an open window that fetched only its newest samples.",
                meters.tail_reads) +
         by_label("pushed_samples_total", "Samples of remote writes, by what became of them.", "fate",
                  metrics::kFateNames, meters.pushed_samples) +
         single("spared_reads_total", "Rereads that remote writes made needless.", meters.spared_reads) +
         single("disk_failures_total", "State files that could not be read or written.", meters.disk_failures) +
         single("rechecks_total", "Times that the upstream showed a sign that old data had changed.", meters.rechecks) +
         single("background_runs_total", "Queries run ahead of their requests.", meters.background_runs) +
         single("delegated_queries_total", "Queries sent to the upstream for steps to keep.",
                meters.delegated_queries) +
         single("audits_total", "Times that old steps were asked for again, to see whether they had changed.",
                meters.audits) +
         single("audit_changes_total", "Audits that found a change, and dropped a query's steps.",
                meters.audit_changes) +
         single("comparisons_total", "Answers that were compared with the upstream's afterwards.", meters.comparisons) +
         single("mismatches_total", "Comparisons that found a wrong answer.", meters.mismatches);
}

}  // namespace precis::server
