#pragma once

#include <functional>
#include <optional>
#include <span>

#include "sql/execution.h"
#include "tables/schema.h"

namespace precis::sql {

// DuckDB's text for a value. Nothing for NULL.
using Cell = std::optional<std::string_view>;

// DuckDB's text for every value; JSON for lists, structs and maps; or that too, for a reader that turns the text back
// into values: a list of plain values holds their texts, and a time zone's offset has its seconds.
enum class Spelling : std::uint8_t { Text, Json, Lossless };

// Takes the results of statements, one after another.
class Output {
 public:
  virtual ~Output() = default;

  virtual void begin(const std::vector<tables::Column>& columns) = 0;
  virtual void row(std::span<const Cell> cells) = 0;
  virtual void end(const Execution& execution) = 0;
  // What a statement with no rows has done.
  virtual void report(const std::string& done) = 0;
  virtual Spelling spelling() const = 0;
};

enum class Format : std::uint8_t { Table, Csv, Json };
inline constexpr std::array<std::string_view, 3> kFormatNames{"table", "csv", "json"};

// Writes results as text, a piece at a time.
class Printer : public Output {
 public:
  explicit Printer(Format format) : format_(format) {}

  void begin(const std::vector<tables::Column>& columns) override;
  void row(std::span<const Cell> cells) override;
  void end(const Execution& execution) override;
  Spelling spelling() const override { return format_ == Format::Json ? Spelling::Json : Spelling::Text; }

 protected:
  virtual void write(std::string_view text) = 0;

 private:
  enum class Style : std::uint8_t { Text, Number, Literal, Nested };

  void put_json(Style style, const Cell& cell);
  void put_csv(Style style, const Cell& cell);
  void put_held_rows();

  Format format_;
  std::vector<Style> styles_;
  std::uint64_t rows_ = 0;
  std::string pending_;
  // A table's widths come from its first rows.
  std::vector<std::vector<std::string>> held_;
  std::vector<std::size_t> widths_;
  bool verbatim_ = false;
};

void append_json_string(std::string& out, std::string_view text);
// DuckDB's text for a number, with a zero before a bare point, and with NaN and Infinity spelled so.
void append_number(std::string& out, std::string_view number);

}  // namespace precis::sql
