#include "server/sql_reply.h"

#include "server/headers.h"
#include "server/responses.h"
#include "sql/session_pool.h"

namespace precis::server {

void SqlReply::begin(const std::vector<tables::Column>& columns) {
  body_.clear();
  Printer::begin(columns);
}

void SqlReply::end(const sql::Execution& execution) {
  execution_ = execution;
  Printer::end(execution);
}

void SqlReply::report(const std::string& /*done*/) {
  body_ = R"({"columns":[],"rows":[],"execution":"raw"})"
          "\n";
  execution_ = {};
}

void SqlReply::write(std::string_view text) {
  if (body_.size() + text.size() > sql::kMostResultBytes)
    fail(ErrorCode::TooLarge, "the result is larger than 256 MiB; add a LIMIT");
  body_ += text;
}

http::Response SqlReply::finish() && {
  http::Response response = with_body("application/json", std::move(body_));
  describe_answer(response, execution_.name(), static_cast<std::int64_t>(execution_.reused),
                  static_cast<std::int64_t>(execution_.built), execution_.accuracy);
  if (!execution_.reason.empty()) response.headers.add(kReasonHeader, http::printable(execution_.reason));
  return response;
}

http::Response sql_error(unsigned status, std::string_view cause) {
  std::string body = R"({"error":)";
  sql::append_json_string(body, cause.substr(0, 4000));
  return with_body("application/json", body + "}\n", status);
}

http::Response sql_refusal(const Error& error) {
  if (error.code == ErrorCode::Cancelled) throw Failure(error);
  if (error.code == ErrorCode::InvalidArgument) return sql_error(400, error.message);
  http::Response refused = sql_error(error.code == ErrorCode::TooLarge ? 413 : 422, error.message);
  if (error.code == ErrorCode::Unsupported) refused.headers.add(kReasonHeader, http::printable(error.message));
  return refused;
}

}  // namespace precis::server
