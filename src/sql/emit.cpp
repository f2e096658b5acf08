#include "sql/emit.h"

#include <duckdb/common/types/time.hpp>
#include <duckdb/common/vector_operations/vector_operations.hpp>
#include <duckdb/main/query_result.hpp>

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

}  // namespace

void emit(ClientContext& context, QueryResult& result, Output& output, absl::FunctionRef<void()> ready) {
  const auto fetch = [&] {
    unique_ptr<DataChunk> chunk = result.Fetch();
    if (result.HasError()) result.GetErrorObject().Throw();
    return chunk;
  };
  unique_ptr<DataChunk> chunk = fetch();
  ready();
  output.begin(tables::columns_of(result.names, result.types));
  std::vector<Cell> cells(result.types.size());
  for (; chunk && chunk->size() > 0; chunk = fetch()) {
    tables::Connection::of(context).cancellation().check();
    std::vector<Vector> texts;
    for (Vector& values : chunk->data) texts.push_back(texts_of(context, values, chunk->size(), output.spelling()));
    for (idx_t row = 0; row < chunk->size(); ++row) {
      for (idx_t column = 0; column < cells.size(); ++column) {
        const string_t& text = FlatVector::GetData<string_t>(texts[column])[row];
        cells[column] =
            FlatVector::IsNull(texts[column], row) ? Cell() : std::string_view(text.GetData(), text.GetSize());
      }
      output.row(cells);
    }
  }
}

}  // namespace precis::sql
