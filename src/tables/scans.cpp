#include <duckdb/catalog/catalog_entry/table_function_catalog_entry.hpp>
#include <duckdb/common/multi_file/multi_file_function.hpp>
#include <duckdb/common/types/column/column_data_collection.hpp>
#include <duckdb/common/types/column/column_data_collection_segment.hpp>
#include <duckdb/main/client_context.hpp>
#include <duckdb/main/extension/extension_loader.hpp>

#include <atomic>

#include "tables/engine.h"
#include "tables/functions.h"

namespace precis::tables {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.

// Parsing a type takes longer than all the rest of a bind.
const LogicalType& type_named(ClientContext& context, const std::string& name) {
  thread_local std::unordered_map<std::string, LogicalType> known;
  const auto found = known.find(name);
  return found != known.end() ? found->second : known[name] = TransformStringToLogicalType(name, context);
}

void declare(ClientContext& context, const std::vector<Column>& columns, vector<LogicalType>& types,
             vector<string>& names) {
  for (const Column& column : columns) {
    names.push_back(column.name);
    types.push_back(type_named(context, column.type));
  }
}

// Lists its files only when asked, so that a scan which the rewrite replaces costs nothing for each segment.
class LazyFileList : public MultiFileList {
 public:
  explicit LazyFileList(FileScan scan) : MultiFileList({}, FileGlobOptions::ALLOW_EMPTY), scan_(std::move(scan)) {}

  unique_ptr<MultiFileList> ComplexFilterPushdown(ClientContext& context, const MultiFileOptions& options,
                                                  MultiFilePushdownInfo& info,
                                                  vector<unique_ptr<Expression>>& filters) override {
    if (!options.hive_partitioning) return nullptr;
    return SimpleMultiFileList(files()).ComplexFilterPushdown(context, options, info, filters);
  }
  vector<OpenFileInfo> GetAllFiles() override { return files(); }
  idx_t GetTotalFileCount() override { return files().size(); }
  FileExpandResult GetExpandResult() override {
    return files().empty() ? FileExpandResult::NO_FILES : FileExpandResult::MULTIPLE_FILES;
  }
  unique_ptr<NodeStatistics> GetCardinality(ClientContext&) override { return make_uniq<NodeStatistics>(scan_.rows); }

 protected:
  OpenFileInfo GetFile(idx_t index) override { return index < files().size() ? files()[index] : OpenFileInfo(); }

 private:
  const vector<OpenFileInfo>& files() {
    std::call_once(listed_, [this] {
      if (scan_.paths) files_.append_range(scan_.paths());
    });
    return files_;
  }

  FileScan scan_;
  std::once_flag listed_;
  vector<OpenFileInfo> files_;
};

struct ScanRequest : TableFunctionInfo {
  explicit ScanRequest(FileScan files) : scan(std::move(files)) {}
  FileScan scan;
  vector<LogicalType> types;
  vector<string> names;
};

// Gives DuckDB's Parquet reader the catalog's files and columns, so that binding opens nothing.
class CatalogReader : public MultiFileReader {
 public:
  explicit CatalogReader(const TableFunction& function) : request_(function.function_info->Cast<ScanRequest>()) {}

  shared_ptr<MultiFileList> CreateFileList(ClientContext&, const vector<string>&, const FileGlobInput&) override {
    return make_shared_ptr<LazyFileList>(request_.scan);
  }

  bool Bind(MultiFileOptions& options, MultiFileList&, vector<LogicalType>& types, vector<string>& names,
            MultiFileReaderBindData& bound) override {
    types = request_.types;
    names = request_.names;
    options.union_by_name = true;
    options.auto_detect_hive_partitioning = false;
    options.hive_partitioning = !request_.scan.partitions.empty();
    for (const std::string& partition : request_.scan.partitions) {
      const auto column = static_cast<idx_t>(
          std::ranges::find_if(names, [&](const string& name) { return same_name(name, partition); }) - names.begin());
      options.hive_types_schema[partition] = types[column];
      bound.hive_partitioning_indexes.emplace_back(partition, column);
    }
    return true;
  }

  void BindOptions(MultiFileOptions&, MultiFileList&, vector<LogicalType>&, vector<string>&,
                   MultiFileReaderBindData&) override {}

 private:
  const ScanRequest& request_;  // Only while binding.
};

struct ReusableBindData : MultiFileBindData {
  explicit ReusableBindData(MultiFileBindData& bound) {
    bind_data = std::move(bound.bind_data);
    file_list = std::move(bound.file_list);
    multi_file_reader = std::move(bound.multi_file_reader);
    interface = std::move(bound.interface);
    columns = std::move(bound.columns);
    reader_bind = std::move(bound.reader_bind);
    file_options = std::move(bound.file_options);
    types = std::move(bound.types);
    names = std::move(bound.names);
  }
  bool SupportStatementCache() const override { return true; }
};

// DuckDB's own callbacks, which are the same for every database.
std::atomic<table_function_bind_t> bind_parquet;
std::atomic<table_function_init_global_t> start_parquet;

unique_ptr<FunctionData> bind_files(ClientContext& context, TableFunctionBindInput& input, FileScan scan,
                                    vector<LogicalType>& types, vector<string>& names) {
  const auto request = make_shared_ptr<ScanRequest>(std::move(scan));
  declare(context, request->scan.columns, request->types, request->names);
  TableFunction function;
  function.function_info = request;
  function.get_multi_file_reader = [](const TableFunction& requested) -> unique_ptr<MultiFileReader> {
    return make_uniq<CatalogReader>(requested);
  };
  vector<Value> no_path{Value("")};
  // Other writers leave NaN out of the statistics, by which DuckDB would skip rows that it ranks above all numbers.
  named_parameter_map_t options{{"can_have_nan", Value::BOOLEAN(true)}};
  TableFunctionBindInput redirected(no_path, options, input.input_table_types, input.input_table_names, nullptr,
                                    input.binder, function, input.ref);
  unique_ptr<FunctionData> bound = bind_parquet.load()(context, redirected, types, names);
  if (!Connection::of(context).owner_revalidates_plans) return bound;
  return make_uniq<ReusableBindData>(bound->Cast<MultiFileBindData>());
}

template <class Scan>
const Scan& scan_named_by(ClientContext& context, const TableFunctionBindInput& input) {
  return std::get<Scan>(Connection::of(context).scan_at(input.inputs[0].GetValue<idx_t>()));
}

TableFunction file_function(const TableFunction& parquet, const char* name, const LogicalType& argument,
                            table_function_bind_t bind) {
  TableFunction function = parquet;
  function.name = name;
  function.arguments = {argument};
  function.named_parameters.clear();
  function.bind = bind;
  // A copy of the plan binds again, to the same snapshot.
  function.serialize = nullptr;
  function.deserialize = nullptr;
  // These three need a file that was opened while binding.
  function.statistics = nullptr;
  function.get_partition_stats = nullptr;
  function.init_global = [](ClientContext& context, TableFunctionInitInput& input) {
    auto state = start_parquet.load()(context, input);
    state->Cast<MultiFileGlobalState>().max_threads = GlobalTableFunctionState::MAX_THREADS;
    return state;
  };
  return function;
}

struct Chunks : TableFunctionData {
  struct Place {
    ColumnDataCollectionSegment* segment;
    idx_t index;
  };
  std::vector<RowsPtr> owners;
  std::vector<Place> places;
  idx_t per_task = 1;
  idx_t rows = 0;
};

struct ChunkQueue : GlobalTableFunctionState {
  idx_t MaxThreads() const override { return std::max<idx_t>(tasks, 1); }

  idx_t tasks = 0;
  std::atomic<idx_t> next_task = 0;
  vector<column_t> columns;
};

struct ChunkCursor : LocalTableFunctionState {
  idx_t task = 0;
  idx_t next = 0;
  idx_t end = 0;
  ChunkManagementState pins;
};

unique_ptr<FunctionData> bind_rows(ClientContext& context, TableFunctionBindInput& input, vector<LogicalType>& types,
                                   vector<string>& names) {
  constexpr idx_t kTaskBytes = 4 << 20;
  constexpr idx_t kChunksInRowGroup = DEFAULT_ROW_GROUP_SIZE / STANDARD_VECTOR_SIZE;
  const auto& scan = scan_named_by<RowScan>(context, input);
  declare(context, scan.columns, types, names);
  auto chunks = make_uniq<Chunks>();
  chunks->owners = scan.parts;
  idx_t bytes = 0;
  for (const RowsPtr& part : scan.parts) {
    std::size_t ordinal = 0;
    for (const auto& segment : part->chunks->GetSegments()) {
      for (idx_t index = 0; index < segment->ChunkCount(); ++index, ++ordinal) {
        const idx_t rows = segment->chunk_data[index].count;
        if (rows == 0 || (scan.times != kEver && !part->chunk_times.at(ordinal).overlaps(scan.times))) continue;
        chunks->places.push_back({segment.get(), index});
        chunks->rows += rows;
        bytes += part->bytes * rows / part->count;
      }
    }
  }
  chunks->per_task = std::clamp<idx_t>(kTaskBytes * chunks->places.size() / (bytes + 1), 1, kChunksInRowGroup);
  return chunks;
}

void scan_rows(ClientContext&, TableFunctionInput& input, DataChunk& output) {
  const auto& chunks = input.bind_data->Cast<Chunks>();
  auto& queue = input.global_state->Cast<ChunkQueue>();
  auto& cursor = input.local_state->Cast<ChunkCursor>();
  if (cursor.next == cursor.end) {
    const idx_t task = queue.next_task++;
    if (task >= queue.tasks) return;
    cursor.task = task;
    cursor.next = task * chunks.per_task;
    cursor.end = std::min<idx_t>(cursor.next + chunks.per_task, chunks.places.size());
  }
  const Chunks::Place place = chunks.places[cursor.next++];
  cursor.pins.properties = ColumnDataScanProperties::ALLOW_ZERO_COPY;
  place.segment->ReadChunk(place.index, cursor.pins, output, queue.columns);
}

TableFunction row_function() {
  TableFunction function("precis_rows", {LogicalType::BIGINT}, scan_rows, bind_rows);
  function.projection_pushdown = true;
  function.init_global = [](ClientContext&, TableFunctionInitInput& input) -> unique_ptr<GlobalTableFunctionState> {
    const auto& chunks = input.bind_data->Cast<Chunks>();
    auto queue = make_uniq<ChunkQueue>();
    queue->tasks = (chunks.places.size() + chunks.per_task - 1) / chunks.per_task;
    queue->columns = input.column_ids;
    return queue;
  };
  function.init_local = [](ExecutionContext&, TableFunctionInitInput&,
                           GlobalTableFunctionState*) -> unique_ptr<LocalTableFunctionState> {
    return make_uniq<ChunkCursor>();
  };
  // Numbered tasks let a parallel write keep the rows' order.
  function.get_partition_data = [](ClientContext&, TableFunctionGetPartitionInput& input) {
    return OperatorPartitionData(input.local_state->Cast<ChunkCursor>().task);
  };
  function.cardinality = [](ClientContext&, const FunctionData* bound) {
    const idx_t rows = bound->Cast<Chunks>().rows;
    return make_uniq<NodeStatistics>(rows, rows);
  };
  return function;
}

}  // namespace

void register_scans(ExtensionLoader& loader) {
  const TableFunction parquet = loader.GetTableFunction("read_parquet").functions.GetFunctionByOffset(0);
  bind_parquet = parquet.bind;
  start_parquet = parquet.init_global;
  loader.RegisterFunction(file_function(
      parquet, kTableFunction, LogicalType::VARCHAR,
      [](ClientContext& context, TableFunctionBindInput& input, vector<LogicalType>& types, vector<string>& names) {
        return bind_files(context, input, Connection::of(context).find_table(input.inputs[0].ToString()), types, names);
      }));
  loader.RegisterFunction(file_function(
      parquet, "precis_files", LogicalType::BIGINT,
      [](ClientContext& context, TableFunctionBindInput& input, vector<LogicalType>& types, vector<string>& names) {
        return bind_files(context, input, scan_named_by<FileScan>(context, input), types, names);
      }));
  loader.RegisterFunction(row_function());
}

}  // namespace precis::tables
