#include "tables/input.h"

#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <re2/re2.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "tables/spelling.h"
#include "tables/sql_text.h"

namespace precis::tables {
namespace {

constexpr std::size_t kMostColumns = 2000;
constexpr std::size_t kSniffedRows = 20'480;  // As many as DuckDB looks at.

std::string field_name(std::size_t index) { return fmt::format("c{}", index); }

// In a column that is not text, spaces alone are no value.
std::string is_given(const std::string& text) { return fmt::format("trim({}) <> ''", text); }

std::string count_misfits(const std::string& text, const std::string& reading) {
  return fmt::format("count(CASE WHEN {} IS NULL AND {} THEN 1 END)", reading, is_given(text));
}

std::string aliased(const std::string& table_expression, std::size_t fields) {
  std::vector<std::string> names;
  for (std::size_t index = 0; index < fields; ++index) names.push_back(field_name(index));
  return fmt::format("{} AS file({})", table_expression, join(names));
}

[[noreturn]] void refuse_ambiguous(const Column& column, std::string_view value, std::string_view advice) {
  fail(ErrorCode::InvalidArgument,
       fmt::format("column {}: '{}' can be read in two ways, and no other value says which; write {}",
                   quoted_name(column.name), value, advice));
}

// Inside a list or a struct, DuckDB takes any text that it can for a time, and nothing could check that.
std::string with_text_leaves(std::string type) {
  static const RE2 leaf(R"(\b(?:DATE|TIME|TIMESTAMP|UUID)(?: WITH TIME ZONE)?([\[,)]))");
  RE2::GlobalReplace(&type, leaf, R"(VARCHAR\1)");
  return type;
}

struct Rejected {
  std::uint64_t record;
  std::string problem;
};

}  // namespace

Format format_of(const Path& path) {
  const std::string start = File(path, O_RDONLY).read(0, 4096);
  if (start.starts_with("PAR1") && (start.contains('\0') || path.extension() == ".parquet")) return Format::Parquet;
  static const RE2 json(R"(^(\xEF\xBB\xBF)?\s*(\[\s*)?\{)", RE2::Latin1);
  const bool named_json = std::ranges::contains(std::array{".json", ".jsonl", ".ndjson"}, path.extension().string());
  return named_json || RE2::PartialMatch(start, json) ? Format::Ndjson : Format::Csv;
}

Input::Input(Connection& connection, InputFile file, std::vector<Column> columns)
    : connection_(connection), file_(std::move(file)), columns_(std::move(columns)), inferred_(columns_.empty()) {
  try {
    switch (file_.format) {
      case Format::Csv: open_csv(); break;
      case Format::Ndjson: open_ndjson(); break;
      case Format::Parquet: open_parquet(); break;
    }
    if (inferred_ && file_.format != Format::Parquet) infer_types_of_text();
    match_fields();
    if (file_.format == Format::Csv && header_.delimiter == ';') refuse_points_that_may_group();
  } catch (const Failure& failure) {
    explain(failure);
  }
}

void Input::open_csv() {
  header_ = find_csv_header(file_.path);
  if (header_.names.size() > kMostColumns)
    fail(ErrorCode::TooLarge, fmt::format("it has over {} columns", kMostColumns));
  const std::string dialect =
      fmt::format(R"({}, delim = '{}', quote = '"', escape = '"', comment = '', skip = {}, nullstr = [''{}])",
                  quoted_path(file_.path), header_.delimiter, header_.lines_before, header_.spaced ? ", ' '" : "");
  std::vector<std::string> texts;
  std::vector<std::string> given;
  for (const auto& [index, name] : std::views::enumerate(header_.names)) {
    fields_.push_back({{name, "VARCHAR"}});
    texts.push_back(field_name(index) + ": 'VARCHAR'");
    given.push_back(field_name(index) + " IS NOT NULL");
  }
  source_ = fmt::format(
      "(FROM read_csv({}, header = true, auto_detect = false, hive_partitioning = false, columns = {{{}}}) WHERE {})",
      dialect, join(texts), join(given, " OR "));

  // A delimiter at the end of each line makes no column.
  std::size_t named = fields_.size();
  while (header_.names[named - 1].empty()) --named;
  for (std::size_t index = 0; index < named; ++index) {
    if (header_.names[index].empty()) fields_[index].in_file.name = fmt::format("column{}", index);
  }
  if (!inferred_) return;

  // DuckDB cannot tell a header from a row of text, but it can from one with numbers.
  static const RE2 value(R"([-+]?[\d.,:/ -]*\d)");
  const std::string sniffed = fmt::format("{}, ignore_errors = true", dialect);
  if (std::ranges::any_of(header_.names, [](const std::string& name) { return RE2::FullMatch(name, value); }) &&
      connection_.texts(fmt::format("SELECT HasHeader FROM sniff_csv({})", sniffed))[0][0] == "false") {
    fail(ErrorCode::InvalidArgument,
         fmt::format("line {} holds values, where the columns' names should be; add a header",
                     header_.lines_before + 1));
  }
  const std::vector<Column> guessed =
      connection_.describe(fmt::format("FROM read_csv({}, header = true, hive_partitioning = false)", sniffed));
  for (std::size_t index = 0; index < named; ++index) {
    columns_.push_back({fields_[index].in_file.name, index < guessed.size() ? guessed[index].type : "VARCHAR"});
  }
  if (header_.lines_before > 0) spdlog::info("{}: the header is on line {}", file_.label, header_.lines_before + 1);
}

// Among the columns that DuckDB takes for text: values in another spelling, and in a CSV file values with one stray
// among them, such as a row of totals. That row is then refused, where it would have passed for data.
void Input::infer_types_of_text() {
  std::vector<std::pair<std::size_t, std::string>> guesses;
  std::vector<std::string> fits;
  const bool csv = file_.format == Format::Csv;
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    if (csv && columns_[index].type == "DOUBLE") {
      // Whole numbers that are too long for a BIGINT are names, and must keep every digit.
      for (const auto& [type, digits] : {std::pair("VARCHAR", "+"), std::pair("DECIMAL(38,0)", "{1,38}")}) {
        guesses.emplace_back(index, type);
        fits.push_back(fmt::format(R"(bool_and(regexp_full_match({0}, '\s*[-+]?\d{1}\s*')) AND max(length({0})) > 15)",
                                   field_name(index), digits));
      }
    }
    if (columns_[index].type != "VARCHAR") continue;
    const std::string text = field_name(index);
    const auto matches = [&](std::string_view pattern) {
      return fmt::format("regexp_matches({}, '{}')", text, pattern);
    };
    const auto guess = [&](const std::string& type, const std::string& fit) {
      guesses.emplace_back(index, type);
      fits.push_back(fit);
    };
    const auto guess_regional = [&](const std::string& type, const std::string& sign, const std::string& worth_trying) {
      for (const std::string& reading : regional_readings(text, type)) {
        const std::string tried = fmt::format("CASE WHEN {} THEN {} END", worth_trying, reading);
        guess(type, fmt::format("bool_or({}) AND {} = 0", sign, count_misfits(text, tried)));
      }
    };
    const std::string dated = matches(R"(^\s*(\d{4}[-/.]\d|\w+[-/. ]\w+[-/., ]+\d{4}))");
    guess_regional("TIMESTAMP", dated, dated);
    guess_regional("DATE", dated, dated);
    if (!csv) continue;
    // Between commas, 1,5 is as likely a list.
    guess_regional("DOUBLE", header_.delimiter == ',' ? matches(R"(\d,\d{3}\.\d)") : matches(R"(\d,\d)"),
                   matches(R"(^[-+ ]*\d)"));
    guess("BOOLEAN", fmt::format("bool_and(lower(trim({})) IN ('true', 'false'))", text));
    for (const std::string type : {"TIMESTAMP", "DOUBLE"}) {
      const std::string reading = fmt::format("TRY_CAST({} AS {})", text, type);
      guess(type, fmt::format("count({}) > 1 AND {} = 1", reading, count_misfits(text, reading)));
    }
  }
  fits.emplace_back("count(*)");
  const std::vector<std::string> found =
      connection_.texts(fmt::format("SELECT {} FROM (FROM {} LIMIT {})", join(fits), source_, kSniffedRows))[0];
  if (found.back() == "0")
    fail(ErrorCode::InvalidArgument, "it has no row to tell the columns' types by; use CREATE TABLE");
  for (const auto& [guess, fit] : std::views::zip(guesses, found)) {
    if (fit == "true") columns_[guess.first].type = guess.second;
  }
}

// DuckDB's look at every line runs on one thread, and takes longer than the load. Only inferred types need it.
std::vector<Column> Input::json_keys(const std::string& reader) {
  const auto keys_of_first = [&](std::int64_t lines) {
    return connection_.describe(fmt::format(
        "FROM {}, sample_size = {}, map_inference_threshold = -1, field_appearance_threshold = 0)", reader, lines));
  };
  constexpr std::int64_t kAll = -1;
  constexpr std::uintmax_t kSmallBytes = 256 << 10;
  if (inferred_ || std::ranges::any_of(columns_, is_nested, &Column::type) || file_size(file_.path) < kSmallBytes)
    return keys_of_first(kAll);
  std::vector<Column> keys = keys_of_first(kSniffedRows);
  std::vector<std::string> names;
  for (const Column& key : keys) names.push_back(quoted_text(key.name));
  const std::string has_no_others = fmt::format(
      "SELECT bool_and(list_has_all([{}], keys)) FROM (SELECT DISTINCT json_keys(json) AS keys FROM "
      "read_ndjson_objects({}))",
      join(names), quoted_path(file_.path));
  return connection_.texts(has_no_others)[0][0] == "true" ? keys : keys_of_first(kAll);
}

void Input::open_ndjson() {
  const std::string reader = fmt::format(
      "read_json({}, format = 'newline_delimited', records = true, hive_partitioning = false", quoted_path(file_.path));
  std::vector<std::string> typed;
  for (Column key : json_keys(reader)) {
    const auto is_its = [&](const Column& own) { return same_name(own.name, key.name); };
    const auto declared = std::ranges::find_if(columns_, is_its);
    if (declared == columns_.end() || with_text_leaves(declared->type) == declared->type)
      key.type = with_text_leaves(key.type);
    // Of two keys that differ only in case, DuckDB renames one, and would then find no value for it.
    if (key.name.ends_with("_1") &&
        connection_
            .texts(fmt::format("SELECT 1 FROM read_ndjson_objects({}) WHERE list_contains(json_keys(json), {}) LIMIT 1",
                               quoted_path(file_.path), quoted_text(key.name)))
            .empty()) {
      fail(ErrorCode::InvalidArgument,
           fmt::format("the key {} is also written in another case", key.name.substr(0, key.name.size() - 2)));
    }
    if (inferred_) {
      columns_.push_back({key.name, key.type == "JSON"      ? "VARCHAR"
                                    : key.type == "HUGEINT" ? "DECIMAL(38,0)"
                                                            : key.type});
    }
    const auto target = std::ranges::find_if(columns_, is_its);
    const bool structured = target != columns_.end() && (is_nested(target->type) || target->type == "JSON");
    fields_.push_back({{key.name, !structured                                     ? "VARCHAR"
                                  : is_nested(key.type) && target->type != "JSON" ? key.type
                                                                                  : "JSON"}});
    typed.push_back(quoted_text(key.name) + ": " + quoted_text(fields_.back().in_file.type));
  }
  source_ = aliased(fmt::format("{}, columns = {{{}}})", reader, join(typed)), fields_.size());
}

void Input::open_parquet() {
  const std::string reader = fmt::format("read_parquet({}, hive_partitioning = false)", quoted_path(file_.path));
  const std::vector<Column> stored = connection_.describe("FROM " + reader);
  for (const Column& column : stored) fields_.push_back({column});
  if (inferred_) columns_ = stored;
  source_ = aliased(reader, fields_.size());
}

void Input::match_fields() {
  if (fields_.size() > kMostColumns) fail(ErrorCode::TooLarge, fmt::format("it has over {} columns", kMostColumns));
  std::set<std::size_t> taken;
  for (const auto& [index, field] : std::views::enumerate(fields_)) {
    const Column& own = field.in_file;
    if (own.name.empty()) continue;
    const auto target =
        std::ranges::find_if(columns_, [&](const Column& column) { return same_name(column.name, own.name); });
    if (target == columns_.end()) {
      fail(ErrorCode::InvalidArgument,
           fmt::format("the table has no column {}; it has {}", quoted_name(own.name),
                       join(columns_ | std::views::transform(&Column::name) | std::ranges::to<std::vector>())));
    }
    field.target = static_cast<std::size_t>(target - columns_.begin());
    if (!taken.insert(*field.target).second) {
      fail(ErrorCode::InvalidArgument, fmt::format("it has two columns named {}", quoted_name(own.name)));
    }
    const std::string name = field_name(index);
    const std::string converted = fmt::format("TRY_CAST({} AS {})", name, target->type);
    if (own.type == target->type) {
      field.reading = header_.spaced && index > 0 ? "ltrim(" + name + ")" : name;
    } else if (own.type == "VARCHAR") {
      field.reading = plain_reading(name, target->type);
    } else if (own.type == "JSON") {
      field.reading = converted;
    } else {
      field.reading = fmt::format("CASE WHEN TRY_CAST({0} AS {1}) IS NOT DISTINCT FROM {2} THEN {0} END", converted,
                                  own.type, name);
    }
  }
}

// Where semicolons part the columns, a point is as likely to part thousands. Any other value with a sign settles it.
void Input::refuse_points_that_may_group() {
  for (const auto& [index, field] : std::views::enumerate(fields_)) {
    if (!field.target || !is_number(columns_[*field.target].type)) continue;
    const std::vector<std::string> found = connection_.texts(
        fmt::format(R"(SELECT bool_and(regexp_full_match({0}, '\s*[-+]?[1-9]\d?\d?\.\d\d\d\s*')), min({0}) )"
                    "FROM (FROM {1} WHERE regexp_matches({0}, '[.,]') LIMIT {2})",
                    field_name(index), source_, kSniffedRows))[0];
    if (found[0] == "true")
      refuse_ambiguous(columns_[*field.target], found[1],
                       "numbers with no sign between thousands, and with a decimal comma");
  }
}

std::string Input::query() const {
  std::vector<std::string> converted{"*"};
  std::vector<std::string> selected;
  for (const Column& column : columns_) selected.push_back(cast("NULL", column.type));
  std::string problems = "CASE WHEN false THEN ''";
  for (const auto& [index, field] : std::views::enumerate(fields_)) {
    const std::string name = field_name(index);
    const std::string shown = fmt::format("left(CAST({} AS VARCHAR), 80)", name);
    if (!field.target) {
      problems += fmt::format(" WHEN {} THEN 'column {}: ''' || {} || ''' has no name above it'", is_given(name),
                              index + 1, shown);
      continue;
    }
    selected[*field.target] = field.reading == name ? name : "v" + name;
    if (field.reading == name) continue;
    const Column& target = columns_[*field.target];
    converted.push_back(fmt::format("{} AS v{}", field.reading, name));
    problems += fmt::format(" WHEN CASE WHEN v{} IS NULL THEN {} END THEN {} || {} || {}", name,
                            is_given(cast(name, "VARCHAR")), quoted_text("column " + quoted_name(target.name) + ": '"),
                            shown, quoted_text("' is not a value of type " + target.type));
  }
  return fmt::format("SELECT {}, {} END FROM (SELECT {} FROM {})", join(selected), problems, join(converted), source_);
}

// A whole column follows one convention, so any value that fits only one settles it.
void Input::choose_regional_readings() {
  for (const auto& [index, field] : std::views::enumerate(fields_)) {
    if (!field.target || field.in_file.type != "VARCHAR") continue;
    const std::string text = field_name(index);
    const Column& target = columns_[*field.target];
    const std::vector<std::string> readings = regional_readings(text, target.type);
    if (readings.empty()) continue;
    const std::string plain_misfits =
        connection_.texts(fmt::format("SELECT {} FROM {}", count_misfits(text, field.reading), source_))[0][0];
    if (plain_misfits == "0") continue;
    const std::vector<std::string> found = connection_.texts(fmt::format(
        "SELECT {0}, {1}, min({2}) FILTER (WHERE one <> other) FROM (SELECT {2}, {3} AS one, {4} AS other FROM {5})",
        count_misfits(text, "one"), count_misfits(text, "other"), text, readings[0], readings[1], source_))[0];
    const std::array misfits{std::stoull(found[0]), std::stoull(found[1])};
    if (misfits[0] == 0 && misfits[1] == 0 && !found[2].empty()) {
      refuse_ambiguous(target, found[2],
                       is_time(target.type) ? "dates as year-month-day" : "numbers with a decimal point only");
    }
    // If none fits all values, the nearest is the one under which the error names the odd value.
    const std::size_t nearest = misfits[1] < misfits[0] ? 1 : 0;
    if (misfits[nearest] < std::stoull(plain_misfits)) field.reading = readings[nearest];
  }
}

void Input::read(std::uint64_t batch_bytes, absl::FunctionRef<void(RowsPtr)> take, absl::FunctionRef<void()> restart) {
  const auto pass = [&] {
    std::optional<Rejected> rejected;
    const Result<void> done = attempt([&] {
      connection_.stream(query(), batch_bytes, take, [&](std::uint64_t record, const std::string& problem) {
        rejected = {record, problem};
        fail(ErrorCode::InvalidArgument, problem);
      });
    });
    if (!done && !rejected) throw Failure(done.error());
    return rejected;
  };
  try {
    std::optional<Rejected> rejected = pass();
    if (!rejected) return;
    const std::string plain = query();
    choose_regional_readings();
    if (query() != plain) {
      restart();
      rejected = pass();
    }
    if (rejected) refuse(rejected->record, rejected->problem);
  } catch (const Failure& failure) {
    explain(failure);
  }
}

void Input::refuse(std::uint64_t record, const std::string& problem) const {
  const std::string place = file_.format == Format::Parquet ? fmt::format("row {}", record + 1)
                            : file_.format == Format::Csv
                                ? fmt::format("line {}", line_of_csv_record(file_.path, header_, record))
                                : fmt::format("line {}", line_of_json_record(file_.path, record));
  fail(ErrorCode::InvalidArgument,
       place + ", " + problem +
           (inferred_ && problem.contains("of type") ? "; for other types, use CREATE TABLE first" : ""));
}

void Input::explain(const Failure& failure) {
  Error error = failure.error;
  if (error.code == ErrorCode::Cancelled) throw Failure(error);
  if (file_.format == Format::Ndjson && error.message.contains("JSON")) {
    // DuckDB's own count of lines is off.
    const Result<void> valid = attempt([&] {
      connection_.stream(
          fmt::format("SELECT 1, CASE WHEN json_type(json) IS DISTINCT FROM 'OBJECT' THEN "
                      "'which is not one JSON object' END FROM read_ndjson_objects({}, ignore_errors = true)",
                      quoted_path(file_.path)),
          1 << 20, [](const RowsPtr&) {}, std::bind_front(&Input::refuse, this));
    });
    if (!valid) error = valid.error();
    if (!valid && !error.message.starts_with("line")) error.message = "it does not have one JSON object on each line";
    if (valid && error.message.contains("expected records")) error.message = "it holds no JSON object with a key";
  }
  if (error.message.contains("Error when sniffing"))
    error.message = "its line ends are mixed, or a quote is not closed";
  // What follows names options of DuckDB's that precis does not have, and quotes precis's own query.
  static const RE2 advice(R"((?s)\s*\n(Possible |LINE \d|  file = |Try ).*)");
  RE2::Replace(&error.message, advice, "");
  absl::StrReplaceAll(
      {{file_.path.string(), file_.label}, {"Invalid Input Error: ", ""}, {"\n", "; "}, {"CSV Error on Line:", "line"}},
      &error.message);
  constexpr std::size_t kLongest = 600;
  if (error.message.size() > kLongest) error.message.replace(kLongest / 2, error.message.size() - kLongest, " ... ");
  fail(error.code, file_.label + ": " + error.message);
}

}  // namespace precis::tables
