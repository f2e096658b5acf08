#include "sql/emit.h"

#include <duckdb/common/types/time.hpp>
#include <duckdb/common/vector_operations/vector_operations.hpp>
#include <duckdb/main/query_result.hpp>

#include "base/parallel.h"

namespace precis::sql {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.

bool lists_plain_values(const LogicalType& type) {
  if (type.id() == LogicalTypeId::ARRAY) return !ArrayType::GetChildType(type).IsNested();
  return type.id() == LogicalTypeId::LIST && !ListType::GetChildType(type).IsNested();
}

// DuckDB's text leaves the seconds out of an offset such as a city's had before 1900, and so names another instant.
void spell_out_offsets(ClientContext& context, Vector& instants, Vector& texts, idx_t count) {
  if (instants.GetType().id() != LogicalTypeId::TIMESTAMP_TZ) return;
  Vector walls(LogicalType::TIMESTAMP, count);
  VectorOperations::Cast(context, instants, walls, count);
  for (Vector* const each : {&instants, &walls, &texts}) each->Flatten(count);
  for (idx_t row = 0; row < count; ++row) {
    if (FlatVector::IsNull(instants, row)) continue;
    const timestamp_t wall = FlatVector::GetData<timestamp_t>(walls)[row];
    const std::int64_t ahead = wall.value - FlatVector::GetData<timestamp_t>(instants)[row].value;
    if (ahead % duckdb::Interval::MICROS_PER_MINUTE == 0) continue;
    FlatVector::GetData<string_t>(texts)[row] = StringVector::AddString(
        texts, Timestamp::ToString(wall) + (ahead < 0 ? '-' : '+') + duckdb::Time::ToString(dtime_t(std::abs(ahead))));
  }
}

Vector texts_of(ClientContext& context, Vector& values, idx_t count, Spelling spelling) {
  if (spelling == Spelling::Lossless && lists_plain_values(values.GetType())) {
    values.Flatten(count);
    Vector items(LogicalType::LIST(LogicalType::VARCHAR), count);
    VectorOperations::Cast(context, values, items, count);
    if (values.GetType().id() == LogicalTypeId::LIST) {
      spell_out_offsets(context, ListVector::GetEntry(values), ListVector::GetEntry(items),
                        ListVector::GetListSize(values));
    }
    return texts_of(context, items, count, Spelling::Json);
  }
  Vector texts(values.GetType().IsNested() && spelling != Spelling::Text ? LogicalType::JSON() : LogicalType::VARCHAR,
               count);
  VectorOperations::Cast(context, values, texts, count);
  texts.Flatten(count);
  if (spelling == Spelling::Lossless) spell_out_offsets(context, values, texts, count);
  return texts;
}

struct Spelled {
  std::vector<Vector> columns;
  idx_t rows = 0;
  unique_ptr<DataChunk> values{};  // A column of text refers to them.
};

void write_rows(const Spelled& texts, Output& output) {
  std::vector<Cell> cells(texts.columns.size());
  for (idx_t row = 0; row < texts.rows; ++row) {
    for (idx_t column = 0; column < cells.size(); ++column) {
      const string_t& text = FlatVector::GetData<string_t>(texts.columns[column])[row];
      cells[column] =
          FlatVector::IsNull(texts.columns[column], row) ? Cell() : std::string_view(text.GetData(), text.GetSize());
    }
    output.row(cells);
  }
}

}  // namespace

void emit(ClientContext& context, QueryResult& result, Output& output, absl::FunctionRef<void()> ready) {
  constexpr double kNanosecondsForCell = 20;
  const auto fetch = [&] {
    unique_ptr<DataChunk> chunk = result.Fetch();
    if (result.HasError()) result.GetErrorObject().Throw();
    return chunk;
  };
  unique_ptr<DataChunk> chunk = fetch();
  ready();
  output.begin(tables::columns_of(result.names, result.types));
  const Spelling spelling = output.spelling();
  Spelled before;
  for (; chunk && chunk->size() > 0; chunk = fetch()) {
    tables::Connection::of(context).cancellation().check();
    Spelled next{.columns = {}, .rows = chunk->size(), .values = std::move(chunk)};
    // One core spells this chunk while another writes the one before.
    parallel_for(2, kNanosecondsForCell * static_cast<double>(before.rows * before.columns.size()),
                 [&](std::size_t job) {
                   if (job == 0) return write_rows(before, output);
                   for (Vector& values : next.values->data)
                     next.columns.push_back(texts_of(context, values, next.rows, spelling));
                 });
    before = std::move(next);
  }
  write_rows(before, output);
}

}  // namespace precis::sql
