#include "sql/printer.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "tables/sql_text.h"

namespace precis::sql {
namespace {

constexpr std::size_t kPieceBytes = 1 << 16;
constexpr std::size_t kHeldRows = 1000;

bool is_control(char letter) { return static_cast<unsigned char>(letter) < 0x20 || letter == 0x7F; }

std::size_t letters_in(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

// So that a value can neither break the table nor command the terminal.
std::string visible(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    shown += !is_control(letter) ? std::string(1, letter) : letter == '\n' ? "\\n" : fmt::format("\\x{:02x}", letter);
  }
  return shown;
}

bool spreadsheet_would_compute(std::string_view text) {
  double number = 0;
  return text.size() > 1 && std::string_view("=+-@\t\r").contains(text[0]) && !absl::SimpleAtod(text, &number);
}

}  // namespace

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') out += '\\';
    if (is_control(letter)) {
      out += letter == '\n' ? "\\n" : fmt::format("\\u{:04x}", letter);
    } else {
      out += letter;
    }
  }
  out += '"';
}

void Printer::begin(const std::vector<tables::Column>& columns) {
  styles_.clear();
  widths_.clear();
  held_.assign(1, {});
  rows_ = 0;
  // EXPLAIN's values are drawings.
  verbatim_ = !columns.empty() && columns.back().name == "explain_value";
  pending_ = format_ == Format::Json ? R"({"columns":[)" : "";
  for (const tables::Column& column : columns) {
    if (!styles_.empty() && format_ != Format::Table) pending_ += ',';
    styles_.push_back(tables::is_number(column.type)   ? Style::Number
                      : column.type == "BOOLEAN"       ? Style::Literal
                      : tables::is_nested(column.type) ? Style::Nested
                                                       : Style::Text);
    held_[0].push_back(visible(column.name));
    if (format_ == Format::Csv) put_csv(Style::Text, column.name);
    if (format_ != Format::Json) continue;
    pending_ += R"({"name":)";
    append_json_string(pending_, column.name);
    pending_ += R"(,"type":)";
    append_json_string(pending_, column.type);
    pending_ += '}';
  }
  pending_ += format_ == Format::Json ? R"(],"rows":[)" : format_ == Format::Csv ? "\n" : "";
}

void Printer::row(std::span<const Cell> cells) {
  if (format_ == Format::Table && verbatim_) {
    pending_ += cells.back().value_or("");
    pending_ += '\n';
  } else if (format_ == Format::Table) {
    std::vector<std::string>& shown = held_.emplace_back();
    for (const Cell& cell : cells) shown.push_back(visible(cell.value_or("NULL")));
    if (held_.size() > kHeldRows) put_held_rows();
  } else {
    const bool json = format_ == Format::Json;
    if (json) pending_ += rows_ == 0 ? "[" : ",[";
    for (std::size_t column = 0; column < cells.size(); ++column) {
      if (column > 0) pending_ += ',';
      json ? put_json(styles_[column], cells[column]) : put_csv(styles_[column], cells[column]);
    }
    pending_ += json ? ']' : '\n';
  }
  ++rows_;
  if (pending_.size() < kPieceBytes) return;
  write(pending_);
  pending_.clear();
}

void Printer::end(const Execution& execution) {
  if (format_ == Format::Json) {
    pending_ += fmt::format(R"(],"execution":"{}")", execution.name());
    for (const auto& [key, text] : {std::pair{"reason", execution.reason}, {"accuracy", execution.accuracy}}) {
      if (text.empty() || text == "exact") continue;
      pending_ += fmt::format(R"(,"{}":)", key);
      append_json_string(pending_, text);
    }
    pending_ += "}\n";
  } else if (format_ == Format::Table && !verbatim_) {
    put_held_rows();
    pending_ += fmt::format("({} row{}, {}{})\n", rows_, rows_ == 1 ? "" : "s", execution.name(),
                            execution.accuracy == "exact" ? "" : ", " + execution.accuracy);
  }
  write(pending_);
  pending_.clear();
}

void Printer::put_json(Style style, const Cell& cell) {
  if (!cell) {
    pending_ += "null";
  } else if (style == Style::Number && (cell->back() == 'n' || cell->back() == 'f')) {
    pending_ += cell->back() == 'n' ? R"("NaN")" : cell->front() == '-' ? R"("-Infinity")" : R"("Infinity")";
  } else if (style == Style::Number) {
    // DuckDB writes a DECIMAL that is all fraction with no zero before its point.
    const std::size_t sign = cell->starts_with('-') ? 1 : 0;
    pending_.append(cell->substr(0, sign)).append(cell->at(sign) == '.' ? "0" : "").append(cell->substr(sign));
  } else if (style == Style::Text) {
    append_json_string(pending_, *cell);
  } else if (style == Style::Nested && (cell->contains("NaN") || cell->contains("Infinity"))) {
    // DuckDB leaves these bare, which JSON does not allow. Strings are passed over whole.
    static const RE2 token(R"re((?s)((?:"(?:[^"\\]|\\.)*"|[^"])*?)(NaN|-?Infinity))re", RE2::Latin1);
    std::string_view rest = *cell;
    for (std::string_view before, number; RE2::Consume(&rest, token, &before, &number);)
      pending_ += fmt::format("{}\"{}\"", before, number);
    pending_ += rest;
  } else {
    pending_ += *cell;
  }
}

void Printer::put_csv(Style style, const Cell& cell) {
  if (!cell) return;
  const bool formula = style == Style::Text && spreadsheet_would_compute(*cell);
  if (!formula && !cell->empty() && cell->find_first_of(",\"\r\n") == std::string_view::npos) {
    pending_ += *cell;
  } else {
    pending_ += (formula ? "\"'" : "\"") + absl::StrReplaceAll(*cell, {{"\"", "\"\""}}) + '"';
  }
}

void Printer::put_held_rows() {
  bool heading = widths_.empty();
  if (heading) {
    widths_.resize(styles_.size());
    for (const std::vector<std::string>& cells : held_) {
      for (std::size_t column = 0; column < cells.size(); ++column)
        widths_[column] = std::max(widths_[column], letters_in(cells[column]));
    }
  }
  for (const std::vector<std::string>& cells : std::exchange(held_, {})) {
    for (std::size_t column = 0; column < cells.size(); ++column) {
      const std::string padding(widths_[column] - std::min(widths_[column], letters_in(cells[column])), ' ');
      const bool last = column + 1 == cells.size();
      pending_ += styles_[column] == Style::Number ? padding + cells[column] : cells[column] + (last ? "" : padding);
      pending_ += last ? "\n" : " | ";
    }
    if (!std::exchange(heading, false)) continue;
    for (std::size_t column = 0; column < cells.size(); ++column) {
      pending_ += std::string(widths_[column], '-') + (column + 1 == cells.size() ? "\n" : "-+-");
    }
  }
}

}  // namespace precis::sql
