#include "server/table_service.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "tables/append.h"

namespace precis::server {
namespace {

constexpr std::string_view kSqlPath = "/precis/sql";
constexpr std::string_view kPlanPath = "/precis/sql/plan";
constexpr std::string_view kTablesPath = "/precis/tables/";
constexpr std::uint64_t kMostBatchBytes = std::uint64_t{4} << 30;
constexpr Millis kDefaultTimeLimit = 2 * kMinute;

http::Response json_response(unsigned status, std::string body) {
  return {status, {{"Content-Type", "application/json"}}, {std::move(body)}};
}

http::Response error_response(unsigned status, std::string_view cause) {
  std::string body = R"({"error":)";
  sql::append_json_string(body, cause.substr(0, 4000));
  return json_response(status, body + "}\n");
}

unsigned status_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument: return 400;
    case ErrorCode::TooLarge: return 413;
    default: return 422;
  }
}

// Keeps the last statement's result.
class Reply : public sql::Printer {
 public:
  Reply() : Printer(sql::Format::Json) { Reply::report(""); }

  void begin(const std::vector<tables::Column>& columns) override {
    body_.clear();
    Printer::begin(columns);
  }
  void end(const sql::Execution& execution) override {
    execution_ = execution;
    Printer::end(execution);
  }
  void report(const std::string&) override {
    body_ = R"({"columns":[],"rows":[],"execution":"raw"})"
            "\n";
    execution_ = {};
  }

  http::Response finish() && {
    http::Response response = json_response(200, std::move(body_));
    response.headers.add("X-Precis-Execution", execution_.name());
    response.headers.add("X-Precis-Pieces", fmt::format("reused={}, built={}", execution_.reused, execution_.built));
    response.headers.add("X-Precis-Accuracy", execution_.accuracy);
    if (!execution_.reason.empty()) response.headers.add("X-Precis-Forward-Reason", http::printable(execution_.reason));
    return response;
  }

 private:
  void write(std::string_view text) override {
    if (body_.size() + text.size() > sql::kMostResultBytes)
      fail(ErrorCode::TooLarge, "the result is larger than 256 MiB; add a LIMIT");
    body_ += text;
  }

  std::string body_;
  sql::Execution execution_;
};

sql::Mode mode_of(const http::Request& request) {
  const std::string name = absl::AsciiStrToLower(request.headers.get("X-Precis-Mode"));
  const auto* const found = std::ranges::find(sql::kModeNames, name.empty() ? "auto" : name);
  if (found == sql::kModeNames.end()) {
    fail(ErrorCode::InvalidArgument,
         fmt::format("X-Precis-Mode must be auto, raw or strict, not '{}'", http::printable(name)));
  }
  return static_cast<sql::Mode>(found - sql::kModeNames.begin());
}

std::optional<tables::Format> format_of(const http::Request& request) {
  const std::string_view header = request.headers.get("Content-Type");
  const std::string type = absl::AsciiStrToLower(absl::StripAsciiWhitespace(header.substr(0, header.find(';'))));
  if (!request.headers.get("Content-Encoding").empty()) return std::nullopt;
  if (type == "text/csv") return tables::Format::Csv;
  if (type == "application/x-ndjson") return tables::Format::Ndjson;
  return type == "application/vnd.apache.parquet" ? std::optional(tables::Format::Parquet) : std::nullopt;
}

std::string table_named_in(std::string_view path) {
  path.remove_prefix(kTablesPath.size());
  return http::parse_form("name=" + absl::StrReplaceAll(path, {{"+", "%2B"}, {"&", "%26"}, {";", "%3B"}})).at(0).second;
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
    : access_(access),
      database_(options.data_folder, memory_limit),
      advisor_(database_, workload, memory_limit),
      sessions_(database_, options.sql_timeout.value_or(kDefaultTimeLimit)),
      keeper_(database_.store(),
              options.manual_compaction ? sql::Keeper::Compaction::Manual : sql::Keeper::Compaction::Automatic,
              std::bind_front(&sql::Advisor::advise, &advisor_)) {
  if (options.pg_listen.empty()) return;
  postgres_.emplace(
      database_, postgres::ServerOptions{options.pg_listen, [this] { return access_.token(); }, options.tls_cert_file,
                                         options.tls_key_file, options.sql_timeout.value_or(kDefaultTimeLimit)});
  spdlog::info("listening for Postgres clients on {}", postgres_->address());
}

bool TableService::owns(std::string_view path) {
  return path == kSqlPath || path == kPlanPath || path.starts_with(kTablesPath);
}

http::Response TableService::absent() {
  return error_response(404, "this server has no tables; start it with --data-dir");
}

http::Response TableService::handle(http::Request& request, const Cancellation& cancellation) {
  const std::string_view path = request.path();
  const bool asks_plan = path == kPlanPath || path == "/precis/plan";
  if (!owns(path) && !asks_plan)
    return error_response(404, fmt::format("there is no {} on a server with no --upstream", http::printable(path)));
  if (const Result<void> allowed = access_.check(request); !allowed)
    return error_response(403, allowed.error().message);
  if (asks_plan) return json_response(200, advisor_.plan_json());
  if (request.method != "POST") {
    http::Response refused = error_response(405, "this takes a POST");
    refused.headers.add("Allow", "POST");
    return refused;
  }
  Result<http::Response> response =
      attempt([&] { return path == kSqlPath ? run_sql(request, cancellation) : append(request, cancellation); });
  if (response) return *std::move(response);
  const Error& error = response.error();
  if (error.code == ErrorCode::Cancelled) throw Failure(error);
  const bool disk_failed = path != kSqlPath && error.code == ErrorCode::Unavailable;
  http::Response refused = error_response(disk_failed ? 503 : status_for(error.code), error.message);
  if (error.code == ErrorCode::Unsupported)
    refused.headers.add("X-Precis-Forward-Reason", http::printable(error.message));
  return refused;
}

http::Response TableService::run_sql(http::Request& request, const Cancellation& cancellation) {
  const sql::Mode mode = mode_of(request);
  if (!request.body.gather(sql::kMostSqlBytes)) fail(ErrorCode::TooLarge, "the SQL is longer than 4 MiB");
  if (absl::StripAsciiWhitespace(request.body.start).empty()) fail(ErrorCode::InvalidArgument, "the body holds no SQL");
  Reply reply;
  sessions_.use(sessions_.default_zone(),
                [&](sql::Session& session) { session.run(request.body.start, mode, reply, {cancellation}); });
  return std::move(reply).finish();
}

http::Response TableService::append(http::Request& request, const Cancellation& cancellation) {
  const std::optional<tables::Format> format = format_of(request);
  if (!format) {
    return error_response(415,
                          "Content-Type must be text/csv, application/x-ndjson or application/vnd.apache.parquet, with "
                          "no Content-Encoding");
  }
  const std::string table = table_named_in(request.path());
  tables::check_name(table);
  tables::Store& store = database_.store();
  const tables::Catalog::Lease lease = store.catalog().lease();
  const ScratchFile batch(store.catalog().scratch_folder() / tables::random_id());
  spool(request, batch.path());
  const std::uint64_t rows = tables::append_files(store, table, {{batch.path(), *format, "the batch"}}, {cancellation});
  return json_response(200, fmt::format("{{\"rows\":{}}}\n", rows));
}

}  // namespace precis::server
