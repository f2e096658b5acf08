#include "server/table_service.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include <algorithm>

#include "http/url.h"
#include "server/exposition.h"
#include "server/responses.h"
#include "server/sql_reply.h"
#include "tables/append.h"

namespace precis::server {
namespace {

constexpr std::uint64_t kMostBatchBytes = std::uint64_t{4} << 30;
constexpr Millis kDefaultTimeLimit = 2 * kMinute;

std::optional<tables::Format> format_of(const http::Request& request) {
  const std::string_view header = request.headers.get("Content-Type");
  const std::string type = absl::AsciiStrToLower(absl::StripAsciiWhitespace(header.substr(0, header.find(';'))));
  if (!request.headers.get("Content-Encoding").empty()) return std::nullopt;
  if (type == "text/csv") return tables::Format::Csv;
  if (type == "application/x-ndjson") return tables::Format::Ndjson;
  return type == "application/vnd.apache.parquet" ? std::optional(tables::Format::Parquet) : std::nullopt;
}

std::string table_named_in(std::string_view path) {
  const std::optional<std::string> name =
      http::percent_decoded(path.substr(std::string_view("/precis/tables/").size()));
  if (!name) fail(ErrorCode::InvalidArgument, "the table's name has a malformed percent escape");
  tables::check_name(*name);
  return *name;
}

// DuckDB's readers need a file.
void spool(http::Request& request, const Path& path) {
  const auto check_size = [](std::uint64_t bytes) {
    if (bytes > kMostBatchBytes)
      fail(ErrorCode::TooLarge, "a batch may have at most 4 GiB; split it, or use `precis ingest`");
  };
  std::uint64_t bytes = 0;
  if (absl::SimpleAtoi(request.headers.get("Content-Length"), &bytes)) check_size(bytes);
  File file(path, O_WRONLY | O_CREAT | O_EXCL);
  file.write(request.body.start);
  bytes = request.body.start.size();
  while (request.body.rest) {
    const std::string_view piece = request.body.rest();
    if (piece.empty()) break;
    check_size(bytes += piece.size());
    file.write(piece);
  }
}

}  // namespace

TableService::TableService(const ServeOptions& options, const Access& access, const planner::Workload& workload,
                           std::uint64_t memory_limit)
    : database_(options.data_folder, memory_limit),
      advisor_(database_, workload, memory_limit),
      sessions_(database_, options.sql_timeout.value_or(kDefaultTimeLimit)),
      keeper_(database_.store(),
              options.manual_compaction ? sql::Keeper::Compaction::Manual : sql::Keeper::Compaction::Automatic,
              std::bind_front(&sql::Advisor::advise, &advisor_)) {
  if (options.pg_listen.empty()) return;
  postgres_.emplace(
      database_, postgres::ServerOptions{options.pg_listen, [&access] { return access.token(); }, options.tls_cert_file,
                                         options.tls_key_file, options.sql_timeout.value_or(kDefaultTimeLimit),
                                         std::bind_front(&TableService::note_postgres, this)});
  spdlog::info("listening for Postgres clients on {}", postgres_->address());
}

Endpoints TableService::endpoints() {
  const auto plan = [this](const http::Request& request, auto&) {
    return with_body("application/json", plan_json(viewer_of(request)));
  };
  return {{"/precis/sql", Guard::TrustedPost, std::bind_front(&TableService::run_sql, this)},
          {"/precis/tables/*", Guard::TrustedPost, std::bind_front(&TableService::append, this)},
          {"/precis/sql/plan", Guard::Trusted, plan},
          {"/precis/plan", Guard::Trusted, plan}};
}

http::Response TableService::run_sql(http::Request& request, const Cancellation& cancellation) {
  const Instant began = Clock::now();
  Mode mode = Mode::Auto;
  Result<http::Response> response = attempt([&] { return answer(request, mode = mode_of(request), cancellation); });
  if (!response) response = sql_refusal(response.error());
  note(viewer_of(request), request.body.start, outcome_of(*response, mode, began));
  return *std::move(response);
}

http::Response TableService::answer(http::Request& request, Mode mode, const Cancellation& cancellation) {
  if (!request.body.gather(sql::kMostSqlBytes)) fail(ErrorCode::TooLarge, "the SQL is longer than 4 MiB");
  if (absl::StripAsciiWhitespace(request.body.start).empty()) fail(ErrorCode::InvalidArgument, "the body holds no SQL");
  SqlReply reply;
  sessions_.use(sessions_.default_zone(),
                [&](sql::Session& session) { session.run(request.body.start, mode, reply, {cancellation}); });
  return std::move(reply).finish();
}

void TableService::note(const http::Headers& viewer, std::string_view text, Outcome outcome) {
  outcome.by_raw_engine = outcome.execution == "raw";
  ++(outcome.failed ? counts_.errors : (outcome.by_raw_engine ? counts_.raw : counts_.summary));
  if (outcome.failed) return;
  // One letter more than is kept shows that it is cut.
  Asked asked{std::string(absl::StripAsciiWhitespace(text).substr(0, History::kLongestText + 1))};
  history_.record(viewer, std::move(asked), std::move(outcome), wall_time());
}

void TableService::note_postgres(std::string_view user, std::string_view statement, Mode mode,
                                 const sql::Execution* execution, Instant began) {
  Outcome outcome{
      .milliseconds = milliseconds_since(began), .is_raw_mode = mode == Mode::Raw, .failed = execution == nullptr};
  if (execution != nullptr) {
    outcome.execution = execution->name();
    outcome.reason = http::printable(execution->reason);
    outcome.accuracy = execution->accuracy;
  }
  note({{"x-postgres-user", http::printable(user)}}, statement, std::move(outcome));
}

http::Response TableService::append(http::Request& request, const Cancellation& cancellation) {
  const std::optional<tables::Format> format = format_of(request);
  if (!format) {
    ++counts_.refused_batches;
    return sql_error(415,
                     "Content-Type must be text/csv, application/x-ndjson or application/vnd.apache.parquet, with no "
                     "Content-Encoding");
  }
  const Result<std::uint64_t> rows = attempt([&] {
    const std::string table = table_named_in(request.path());
    tables::Store& store = database_.store();
    const tables::Catalog::Lease lease = store.catalog().lease();
    const ScratchFile batch(store.catalog().scratch_folder() / tables::random_id());
    spool(request, batch.path());
    return tables::append_files(store, table, {{batch.path(), *format, "the batch"}}, {cancellation});
  });
  ++(rows ? counts_.appended_batches : counts_.refused_batches);
  if (rows) return with_body("application/json", fmt::format("{{\"rows\":{}}}\n", *rows));
  const bool disk_failed = rows.error().code == ErrorCode::Unavailable;
  return disk_failed ? sql_error(503, rows.error().message) : sql_refusal(rows.error());
}

std::string TableService::plan_json(const http::Headers& viewer) {
  const std::vector<History::Query> own = history_.report(viewer, wall_time()).queries;
  boost::json::value plan = boost::json::parse(whole_plan_json());
  for (boost::json::value& query : plan.at("queries").as_array()) {
    const std::string_view text = query.at("sql").as_string();
    const auto has_text = [&](const History::Query& known) { return known.asked.text.contains(text); };
    if (!query.at("name").as_string().starts_with("seen-") || std::ranges::any_of(own, has_text)) continue;
    query.at("sql") = "-- learned from another identity";
    // These quote its filters.
    query.at("rejected") = query.at("reads") = boost::json::array();
  }
  return serialize(plan);
}

std::string TableService::own_metrics() const {
  return metric_by_label("sql_requests_total",
                         "Requests to /precis/sql and Postgres clients' queries, by how they were answered.",
                         "execution", {{"summary", counts_.summary}, {"raw", counts_.raw}, {"error", counts_.errors}}) +
         metric_by_label("table_batches_total", "Batches of rows sent to /precis/tables.", "outcome",
                         {{"appended", counts_.appended_batches}, {"refused", counts_.refused_batches}});
}

}  // namespace precis::server
