#pragma once

#include <string>
#include <vector>

#include "postgres/types.h"
#include "postgres/wire.h"
#include "sql/printer.h"

namespace precis::postgres {

struct Field {
  std::string name;
  WireType type;
};
using Fields = std::vector<Field>;

Fields fields_of(const std::vector<tables::Column>& columns);

// Which values are binary, as a Bind message says it: none, all or each by itself.
class Formats {
 public:
  Formats() = default;
  explicit Formats(Reader& reader);

  void require_fit(std::size_t values) const;
  bool binary(std::size_t place) const { return !codes_.empty() && codes_.at(codes_.size() == 1 ? 0 : place) == 1; }

 private:
  std::vector<std::int16_t> codes_;
};

void send_description(Wire& wire, const Fields& fields, const Formats& formats);

// The whole result of one statement, so that a slow client holds up no query and no clean-up.
class Rows : public sql::Output {
 public:
  explicit Rows(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  void begin(const std::vector<tables::Column>& columns) override { fields = fields_of(columns); }
  void row(std::span<const sql::Cell> cells) override;
  void end(const sql::Execution& how) override { execution = how; }
  void report(const std::string& what) override { done = what; }
  sql::Spelling spelling() const override { return sql::Spelling::Lossless; }

  // Sends the next rows, and says how many there were.
  std::uint64_t send(Wire& wire, const Formats& formats, std::uint64_t most);
  bool exhausted() const { return sent_bytes_ == cells_.size(); }
  std::size_t bytes() const { return cells_.size(); }

  Fields fields;  // Empty if the statement has no rows to give.
  std::optional<sql::Execution> execution;
  std::string done;

 private:
  std::size_t most_bytes_;
  std::string cells_;  // DuckDB's texts, each after its length.
  std::size_t sent_bytes_ = 0;
};

}  // namespace precis::postgres
