#include "tables/text_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <re2/re2.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "base/error.h"

namespace precis::tables {
namespace {

using Fields = std::vector<std::string>;

constexpr std::size_t kSampleBytes = 1 << 20;
constexpr std::size_t kSampleRows = 40;

struct Row {
  std::size_t lines_before = 0;
  Fields fields{""};
  bool spaced = true;

  std::size_t filled() const { return fields.size() - static_cast<std::size_t>(std::ranges::count(fields, "")); }
};

// Without the empty ones.
std::vector<Row> first_rows(std::string_view text, char delimiter) {
  std::vector<Row> rows;
  Row row;
  std::size_t lines = 0;
  bool quoted = false;
  for (std::size_t place = 0; place <= text.size() && rows.size() < kSampleRows; ++place) {
    const bool at_end = place == text.size();
    const char letter = at_end ? '\n' : text[place];
    const char next = place + 1 < text.size() ? text[place + 1] : '\0';
    if (letter == '\r' && next == '\n') continue;
    if (letter == '"' && quoted && next == '"') {
      row.fields.back() += text[++place];
    } else if (letter == '"' && (quoted || absl::StripAsciiWhitespace(row.fields.back()).empty())) {
      quoted = !quoted;
    } else if (letter == delimiter && !quoted) {
      row.fields.emplace_back();
      row.spaced &= next == ' ';
    } else if ((letter == '\n' || letter == '\r') && (!quoted || at_end)) {
      for (std::string& field : row.fields) absl::StripAsciiWhitespace(&field);
      if (row.filled() > 0) rows.push_back(row);
      row = {++lines};
    } else {
      row.fields.back() += letter;
    }
  }
  return rows;
}

// How many rows have the most usual number of fields above one, and that number.
std::pair<std::size_t, std::size_t> regularity(const std::vector<Row>& rows) {
  std::map<std::size_t, std::size_t> rows_by_width;
  std::pair<std::size_t, std::size_t> best{0, 1};
  for (const Row& row : rows) {
    if (row.fields.size() > 1) best = std::max(best, {++rows_by_width[row.fields.size()], row.fields.size()});
  }
  // A delimiter that most rows lack is part of a single column's text.
  const auto undivided = std::ranges::count(rows, 1UZ, [](const Row& row) { return row.fields.size(); });
  return std::cmp_greater(undivided, 2 * best.first) ? std::pair{0UZ, 1UZ} : best;
}

std::uint64_t line_of_record(const Path& path, std::uint64_t record, std::size_t skipped_lines, std::string_view filler,
                             bool quotes_span_lines) {
  std::ifstream file(path);
  std::uint64_t number = 0;
  bool quoted = false;
  for (std::string line; std::getline(file, line);) {
    if (++number <= skipped_lines) continue;
    if (!quoted && line.find_first_not_of(filler) != std::string::npos && record-- == 0) break;
    if (quotes_span_lines && std::ranges::count(line, '"') % 2 == 1) quoted = !quoted;
  }
  return number;
}

}  // namespace

CsvHeader find_csv_header(const Path& path) {
  const std::string start = File(path, O_RDONLY).read(0, kSampleBytes);
  const std::string_view text = absl::StripPrefix(start, "\xEF\xBB\xBF");
  if (text.contains('\0')) fail(ErrorCode::InvalidArgument, "it is not UTF-8 text; save it as CSV in UTF-8");

  CsvHeader header;
  std::vector<Row> rows = first_rows(text, header.delimiter);
  for (const char delimiter : {';', '\t', '|'}) {
    if (std::vector<Row> others = first_rows(text, delimiter); regularity(others) > regularity(rows)) {
      header.delimiter = delimiter;
      rows = std::move(others);
    }
  }
  // A title fills one cell, or few.
  const std::size_t width = regularity(rows).second;
  const std::size_t least_filled = width == 1 ? 1 : std::max(2UZ, (width + 1) / 2);
  auto found = std::ranges::find_if(rows, [&](const Row& row) { return row.filled() >= least_filled; });
  if (rows.empty()) fail(ErrorCode::InvalidArgument, "it is empty");
  const bool unnamed_index = rows[0].fields.size() == width && rows[0].fields[0].empty();
  if (found == rows.end() || unnamed_index) found = rows.begin();
  // One column of names such as "Smith, John" looks just like a title above two.
  const auto has_digit = [](const std::string& field) { return std::ranges::any_of(field, absl::ascii_isdigit); };
  const bool all_text =
      std::ranges::none_of(rows, [&](const Row& row) { return std::ranges::any_of(row.fields, has_digit); });
  if (all_text && found != rows.begin() && found[-1].fields.size() == 1 &&
      found[-1].lines_before + 1 == found->lines_before) {
    fail(ErrorCode::InvalidArgument,
         "line " + std::to_string(found->lines_before) +
             " may be a title, or the header of one column; put an empty line below a title, or quote the values");
  }
  header.lines_before = found->lines_before;
  header.names = found->fields;
  static const RE2 utf8(R"(\P{Cs}*)");
  if (!std::ranges::all_of(header.names, [](const std::string& name) { return RE2::FullMatch(name, utf8); })) {
    fail(ErrorCode::InvalidArgument, "its header is not UTF-8 text; save it as CSV in UTF-8");
  }
  header.spaced = found->spaced && header.names.size() > 1;
  return header;
}

std::uint64_t line_of_csv_record(const Path& path, const CsvHeader& header, std::uint64_t record) {
  const std::string filler = std::string("\r\"") + header.delimiter;
  return line_of_record(path, record + 1, header.lines_before, filler, true);
}

std::uint64_t line_of_json_record(const Path& path, std::uint64_t record) {
  return line_of_record(path, record, 0, " \t\r", false);
}

}  // namespace precis::tables
