#pragma once

#include <optional>

#include "tables/engine.h"
#include "tables/text_file.h"

namespace precis::tables {

enum class Format : std::uint8_t { Csv, Ndjson, Parquet };

struct InputFile {
  Path path;
  Format format;
  std::string label;  // What messages call it.
};

// Parquet by its first bytes, NDJSON by those or by its name, and otherwise CSV.
Format format_of(const Path& path);

// Reads one file as a table's rows. A value that would change on the way is an error that names its line and column.
class Input {
 public:
  // With no columns, they are inferred from the file.
  Input(Connection& connection, InputFile file, std::vector<Column> columns);

  const std::vector<Column>& columns() const { return columns_; }

  // `restart` voids the batches so far: the file has turned out to spell its dates or numbers another way.
  void read(std::uint64_t batch_bytes, absl::FunctionRef<void(RowsPtr)> take, absl::FunctionRef<void()> restart);

 private:
  // One of the file's columns. The source calls it c0, c1 and so on.
  struct Field {
    Column in_file;
    std::optional<std::size_t> target{};
    std::string reading{};
  };

  void open_csv();
  std::vector<Column> json_keys(const std::string& reader);
  void open_ndjson();
  void open_parquet();
  void infer_types_of_text();
  void match_fields();
  void refuse_points_that_may_group();
  void choose_regional_readings();
  std::string query() const;
  [[noreturn]] void refuse(std::uint64_t record, const std::string& problem) const;
  [[noreturn]] void explain(const Failure& failure);

  Connection& connection_;
  InputFile file_;
  std::vector<Column> columns_;
  bool inferred_;
  CsvHeader header_;
  std::vector<Field> fields_;
  std::string source_;
};

}  // namespace precis::tables
