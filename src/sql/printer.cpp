#include "sql/printer.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "tables/sql_text.h"

namespace precis::sql {
namespace {

constexpr std::size_t kPieceBytes = 1 << 16;
constexpr std::size_t kHeldRows = 1000;

constexpr auto is_control = [](char letter) { return static_cast<unsigned char>(letter) < 0x20 || letter == 0x7F; };

std::size_t letters_in(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

// Copies whole runs of the letters that need no escape.
void append_escaped(std::string& out, std::string_view text, auto is_special, auto escape) {
  for (;;) {
    const auto plain = static_cast<std::size_t>(std::ranges::find_if(text, is_special) - text.begin());
    out += text.substr(0, plain);
    if (plain == text.size()) return;
    out += escape(text[plain]);
    text.remove_prefix(plain + 1);
  }
}

// So that a value can neither break the table nor command the terminal.
std::string visible(std::string_view text) {
  std::string shown;
  append_escaped(shown, text, is_control,
                 [](char letter) { return letter == '\n' ? "\\n" : fmt::format("\\x{:02x}", letter); });
  return shown;
}

// DuckDB writes nan and inf.
bool is_finite(std::string_view number) { return number.back() != 'n' && number.back() != 'f'; }

bool spreadsheet_would_compute(std::string_view text) {
  double number = 0;
  return text.size() > 1 && std::string_view("=+-@\t\r").contains(text[0]) && !absl::SimpleAtod(text, &number);
}

}  // namespace

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  append_escaped(
      out, text, [](char letter) { return letter == '"' || letter == '\\' || is_control(letter); },
      [](char letter) {
        if (!is_control(letter)) return std::string{'\\', letter};
        return letter == '\n' ? "\\n" : fmt::format("\\u{:04x}", letter);
      });
  out += '"';
}

void append_number(std::string& out, std::string_view number) {
  const std::size_t sign = number.starts_with('-') ? 1 : 0;
  if (!is_finite(number)) {
    out += number.back() == 'n' ? "NaN" : sign == 1 ? "-Infinity" : "Infinity";
  } else if (number[sign] == '.') {
    out.append(number.substr(0, sign)).append("0").append(number.substr(sign));
  } else {
    out += number;
  }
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
    shown.reserve(cells.size());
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
  } else if (style == Style::Number) {
    const bool quoted = !is_finite(*cell);
    if (quoted) pending_ += '"';
    append_number(pending_, *cell);
    if (quoted) pending_ += '"';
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
  const auto needs_quotes = [](char letter) {
    return letter == ',' || letter == '"' || letter == '\r' || letter == '\n';
  };
  if (!formula && !cell->empty() && std::ranges::none_of(*cell, needs_quotes)) {
    pending_ += *cell;
    return;
  }
  pending_ += formula ? "\"'" : "\"";
  append_escaped(pending_, *cell, [](char letter) { return letter == '"'; }, [](char) { return "\"\""; });
  pending_ += '"';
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
      const std::size_t padding = widths_[column] - std::min(widths_[column], letters_in(cells[column]));
      const bool last = column + 1 == cells.size();
      const bool to_right = styles_[column] == Style::Number;
      pending_.append(to_right ? padding : 0, ' ').append(cells[column]).append(to_right || last ? 0 : padding, ' ');
      pending_ += last ? "\n" : " | ";
    }
    if (!std::exchange(heading, false)) continue;
    for (std::size_t column = 0; column < cells.size(); ++column) {
      pending_ += std::string(widths_[column], '-') + (column + 1 == cells.size() ? "\n" : "-+-");
    }
  }
}

}  // namespace precis::sql
