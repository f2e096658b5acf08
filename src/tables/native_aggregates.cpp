#include <duckdb/catalog/catalog.hpp>
#include <duckdb/catalog/catalog_entry/aggregate_function_catalog_entry.hpp>
#include <duckdb/common/types/hugeint.hpp>
#include <duckdb/common/vector_operations/ternary_executor.hpp>
#include <duckdb/execution/expression_executor.hpp>
#include <duckdb/main/extension/extension_loader.hpp>

#include "tables/functions.h"
#include "tables/vectors.h"

namespace precis::tables {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.

// One of DuckDB's aggregates whose state is a few numbers and owns nothing, so that its bytes can be stored.
struct Native : FunctionData {
  explicit Native(AggregateFunction wrapped) : function(std::move(wrapped)), bytes(function.state_size(function)) {}

  unique_ptr<FunctionData> Copy() const override { return make_uniq<Native>(function); }
  bool Equals(const FunctionData& other) const override { return function.name == other.Cast<Native>().function.name; }

  AggregateFunction function;
  idx_t bytes;
};

void store_native_states(Vector& states, AggregateInputData& call, Vector& result, idx_t count, idx_t offset) {
  const Items<data_ptr_t> sources(states, count);
  for (idx_t row = 0; row < count; ++row) {
    put_blob(result, offset + row, {const_char_ptr_cast(sources[row]), call.bind_data->Cast<Native>().bytes});
  }
}

void merge_native_states(Vector* inputs, AggregateInputData& call, idx_t, Vector& states, idx_t count) {
  const auto& native = call.bind_data->Cast<Native>();
  const Items<string_t> blobs(inputs[0], count);
  const Items<data_ptr_t> groups(states, count);
  std::vector<data_t> aligned(count * native.bytes);
  Vector sources(LogicalType::POINTER, count);
  Vector targets(LogicalType::POINTER, count);
  idx_t taken = 0;
  for (idx_t row = 0; row < count; ++row) {
    if (!blobs.present(row)) continue;
    if (blobs[row].GetSize() != native.bytes)
      throw InvalidInputException("this is no state of " + native.function.name);
    data_t* const copy = &aligned[taken * native.bytes];
    std::memcpy(copy, blobs[row].GetData(), native.bytes);
    FlatVector::GetData<data_ptr_t>(sources)[taken] = copy;
    FlatVector::GetData<data_ptr_t>(targets)[taken++] = groups[row];
  }
  native.function.combine(sources, targets, call, taken);
}

template <bool TakesStates, bool GivesState>
unique_ptr<FunctionData> bind_native(ClientContext& context, AggregateFunction& function,
                                     vector<unique_ptr<Expression>>& arguments) {
  const string name = ExpressionExecutor::EvaluateScalar(context, *arguments[0]).ToString();
  auto& overloads = Catalog::GetEntry<AggregateFunctionCatalogEntry>(context, SYSTEM_CATALOG, DEFAULT_SCHEMA, name);
  const AggregateFunction native = overloads.functions.GetFunctionByOffset(0);
  arguments.erase(arguments.begin());
  if (overloads.functions.Size() != 1 || native.bind || native.destructor ||
      (TakesStates ? 1 : native.arguments.size()) != arguments.size()) {
    throw BinderException(name + " has no state that can be stored");
  }
  const string own_name = function.name;
  function = native;
  function.name = own_name;
  function.statistics = nullptr;
  function.window = nullptr;
  function.serialize = [](Serializer&, const optional_ptr<FunctionData>, const AggregateFunction&) {
    throw NotImplementedException("a plan with stored aggregate states cannot be copied");
  };
  if (TakesStates) {
    function.arguments = {LogicalType::BLOB};
    function.update = merge_native_states;
    function.simple_update = nullptr;
  }
  if (GivesState) {
    function.return_type = LogicalType::BLOB;
    function.finalize = store_native_states;
  }
  return make_uniq<Native>(native);
}

template <bool TakesStates, bool GivesState>
AggregateFunction native_function(const char* name) {
  AggregateFunction function(name, {LogicalType::VARCHAR}, LogicalType::ANY, nullptr, nullptr, nullptr, nullptr,
                             nullptr, FunctionNullHandling::DEFAULT_NULL_HANDLING, nullptr,
                             bind_native<TakesStates, GivesState>);
  function.varargs = LogicalType::ANY;
  return function;
}

// DuckDB divides in doubles if the input has 16 bits, and otherwise in long doubles.
void average(DataChunk& arguments, ExpressionState&, Vector& result) {
  const LogicalType& type = arguments.data[0].GetType();
  if (type.InternalType() != PhysicalType::INT128) throw InvalidInputException("precis_average takes a sum");
  const double scale = type.id() == LogicalTypeId::DECIMAL
                           ? Hugeint::Cast<double>(Hugeint::POWERS_OF_TEN[DecimalType::GetScale(type)])
                           : 1;
  TernaryExecutor::Execute<hugeint_t, std::int64_t, bool, double>(
      arguments.data[0], arguments.data[1], arguments.data[2], result, arguments.size(),
      [scale](hugeint_t sum, std::int64_t count, bool narrow) {
        if (narrow) return Hugeint::Cast<double>(sum) / (static_cast<double>(count) * scale);
        return static_cast<double>(Hugeint::Cast<long double>(sum) / (static_cast<long double>(count) * scale));
      });
}

}  // namespace

void register_native_aggregates(ExtensionLoader& loader) {
  loader.RegisterFunction(native_function<false, true>("precis_partial"));
  loader.RegisterFunction(native_function<true, true>("precis_merge"));
  loader.RegisterFunction(native_function<true, false>("precis_final"));
  loader.RegisterFunction(ScalarFunction(
      "precis_average", {LogicalType::ANY, LogicalType::BIGINT, LogicalType::BOOLEAN}, LogicalType::DOUBLE, average));
}

}  // namespace precis::tables
