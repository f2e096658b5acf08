#pragma once

#include "base/error.h"
#include "http/message.h"
#include "sql/printer.h"

namespace precis::server {

// Keeps the last statement's result.
class SqlReply : public sql::Printer {
 public:
  SqlReply() : Printer(sql::Format::Json) { SqlReply::report(""); }

  void begin(const std::vector<tables::Column>& columns) override;
  void end(const sql::Execution& execution) override;
  void report(const std::string& done) override;

  http::Response finish() &&;

 private:
  void write(std::string_view text) override;

  std::string body_;
  sql::Execution execution_;
};

// DuckDB's messages have several lines, and point into the statement, so they are kept as they are.
http::Response sql_error(unsigned status, std::string_view cause);
// Fails again if nobody waits for it.
http::Response sql_refusal(const Error& error);

}  // namespace precis::server
