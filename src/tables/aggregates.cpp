#include <duckdb/catalog/catalog.hpp>
#include <duckdb/catalog/catalog_entry/aggregate_function_catalog_entry.hpp>
#include <duckdb/common/types/hugeint.hpp>
#include <duckdb/common/vector_operations/ternary_executor.hpp>
#include <duckdb/execution/expression_executor.hpp>
#include <duckdb/main/extension/extension_loader.hpp>

#include <absl/strings/ascii.h>

#include <atomic>
#include <cmath>
#include <list>
#include <random>

#include "summary/dd_sketch.h"
#include "summary/frequency_sketch.h"
#include "summary/hll.h"
#include "summary/kll.h"
#include "summary/kmv.h"
#include "tables/functions.h"
#include "tables/top_keys.h"

namespace precis::tables {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.

// Reads a vector of any layout.
template <class Item>
class Items {
 public:
  Items(Vector& items, idx_t count) { items.ToUnifiedFormat(count, format_); }

  bool present(idx_t row) const { return format_.validity.RowIsValid(format_.sel->get_index(row)); }
  const Item& operator[](idx_t row) const {
    return UnifiedVectorFormat::GetData<Item>(format_)[format_.sel->get_index(row)];
  }

 private:
  UnifiedVectorFormat format_;
};

void put_blob(Vector& result, idx_t row, std::string_view bytes) {
  FlatVector::GetData<string_t>(result)[row] = StringVector::AddStringOrBlob(result, bytes.data(), bytes.size());
}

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

template <class Sketch>
class SketchAggregate {
 public:
  static void register_in(ExtensionLoader& loader) {
    const std::string family = absl::AsciiStrToLower(summary::name_of(Sketch::kFamily));
    const LogicalType input = kRanksKeys   ? LogicalType::VARCHAR
                              : kQuantiles ? LogicalType::DOUBLE
                                           : LogicalType::UBIGINT;
    vector<LogicalType> inputs{input, LogicalType::INTEGER, LogicalType::INTEGER};
    if (kRanksKeys) inputs.emplace_back(LogicalType::DOUBLE);
    const LogicalType ranking =
        LogicalType::LIST(LogicalType::STRUCT({{"key", LogicalType::VARCHAR}, {"weight", LogicalType::DOUBLE}}));
    loader.RegisterFunction(function("precis_sketch_" + family, inputs, LogicalType::BLOB, add_values, encode));
    loader.RegisterFunction(
        function("precis_merge_" + family, {LogicalType::BLOB}, LogicalType::BLOB, add_states, encode));
    loader.RegisterFunction(function("precis_read_" + family, {LogicalType::BLOB, LogicalType::DOUBLE},
                                     kRanksKeys ? ranking : LogicalType::DOUBLE, add_states, read_out));
  }

 private:
  static constexpr bool kQuantiles = std::is_same_v<typename Sketch::Input, double>;
  static constexpr bool kRanksKeys = std::is_same_v<Sketch, TopKeys>;
  using Item = std::conditional_t<kRanksKeys, string_t, std::conditional_t<kQuantiles, double, std::uint64_t>>;
  static constexpr std::size_t kBatch = 128;
  static constexpr bool kMergesEncoded = std::is_same_v<Sketch, summary::Hll>;

  // Rows come one at a time, and a sketch is quick only with batches.
  struct Group {
    Sketch sketch;
    std::vector<typename Sketch::Input> waiting{};
    double rank = 0;
    std::list<Group>::iterator place{};

    // An Hll skips its sorted form if its first batch has too many hashes for that.
    bool has_batch() const {
      if constexpr (kMergesEncoded) {
        if (!sketch.has_registers()) return waiting.size() >= std::max<std::size_t>(sketch.shape().width / 6, kBatch);
      }
      return waiting.size() >= kBatch;
    }
    Sketch& settled() {
      sketch.add(waiting);
      waiting.clear();
      return sketch;
    }
  };
  using State = Group*;  // Null until there is input.

  // DuckDB does not destroy every state of a query that fails, so the plan owns them.
  class Groups : public FunctionData {
   public:
    static State make(AggregateInputData& call, Group group) {
      std::list<Group> made;
      made.push_back(std::move(group));
      made.front().place = made.begin();
      made.front().waiting.reserve(kBatch / 4);
      Shared& shared = *call.bind_data->Cast<Groups>().shared_;
      const std::scoped_lock lock(shared.mutex);
      shared.live.splice(shared.live.end(), made);
      return &shared.live.back();
    }
    static void destroy(Vector& states, AggregateInputData& call, idx_t count) {
      const Items<State*> groups(states, count);
      Shared& shared = *call.bind_data->Cast<Groups>().shared_;
      std::list<Group> ended;  // Freed once the lock is released.
      const std::scoped_lock lock(shared.mutex);
      for (idx_t row = 0; row < count; ++row) {
        if (const State group = std::exchange(*groups[row], nullptr))
          ended.splice(ended.end(), shared.live, group->place);
      }
    }

    unique_ptr<FunctionData> Copy() const override { return make_uniq<Groups>(*this); }
    bool Equals(const FunctionData&) const override { return true; }

   private:
    struct Shared {
      std::mutex mutex;
      std::list<Group> live;
    };
    std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  };

  static AggregateFunction function(const std::string& name, const vector<LogicalType>& arguments,
                                    const LogicalType& result, aggregate_update_t update,
                                    aggregate_finalize_t finalize) {
    AggregateFunction made(
        name, arguments, result, [](const AggregateFunction&) -> idx_t { return sizeof(State); },
        [](const AggregateFunction&, data_ptr_t state) { Store<State>(nullptr, state); }, update, combine, finalize,
        FunctionNullHandling::DEFAULT_NULL_HANDLING);
    made.bind = [](ClientContext&, AggregateFunction&, vector<unique_ptr<Expression>>&) -> unique_ptr<FunctionData> {
      return make_uniq<Groups>();
    };
    made.destructor = Groups::destroy;
    return made;
  }

  static Sketch empty_sketch(summary::Shape shape) {
    if constexpr (requires { Sketch(shape, 0); }) {
      static std::atomic<std::uint64_t> seed = std::uint64_t{std::random_device()()} << 32;
      return Sketch(shape, seed++);
    } else {
      return Sketch(shape);
    }
  }

  static typename Sketch::Input input_of(const Item& value, [[maybe_unused]] double weight) {
    if constexpr (kRanksKeys) {
      return {value.GetString(), weight};
    } else if constexpr (kQuantiles) {
      // The sketches rank NaN lowest and DuckDB highest, and the two interpolate infinities differently.
      if (!std::isfinite(value)) throw InvalidInputException("a quantile sketch cannot hold NaN or an infinity");
      return value;
    } else if constexpr (std::is_same_v<typename Sketch::Input, summary::Weighted>) {
      return {summary::scatter(value), weight};
    } else {
      return summary::scatter(value);
    }
  }

  static void add_values(Vector* inputs, AggregateInputData& call, idx_t, Vector& states, idx_t count) {
    const Items<Item> values(inputs[0], count);
    std::optional<Items<double>> weights;
    if (kRanksKeys) weights.emplace(inputs[3], count);
    const Items<std::int32_t> widths(inputs[1], count);
    const Items<std::int32_t> depths(inputs[2], count);
    const Items<State*> groups(states, count);
    for (idx_t row = 0; row < count; ++row) {
      if (!values.present(row) || (weights && !weights->present(row))) continue;
      State& group = *groups[row];
      if (!group)
        group = Groups::make(
            call, {empty_sketch({static_cast<std::uint32_t>(widths[row]), static_cast<std::uint32_t>(depths[row])})});
      group->waiting.push_back(input_of(values[row], weights ? (*weights)[row] : 1));
      if (group->has_batch()) group->settled();
    }
  }

  static void add_states(Vector* inputs, AggregateInputData& call, idx_t input_count, Vector& states, idx_t count) {
    const Items<string_t> blobs(inputs[0], count);
    std::optional<Items<double>> ranks;
    if (input_count > 1) ranks.emplace(inputs[1], count);
    const Items<State*> groups(states, count);
    for (idx_t row = 0; row < count; ++row) {
      if (!blobs.present(row)) continue;
      const std::string_view encoded(blobs[row].GetData(), blobs[row].GetSize());
      State& group = *groups[row];
      const auto start = [&](summary::Shape shape) {
        group = Groups::make(call, {empty_sketch(shape)});
        if (ranks) group->rank = (*ranks)[row];
      };
      if constexpr (kMergesEncoded) {
        // The checksum of its state file has covered it.
        if (!group) start(summary::Decoder(Sketch::kFamily, encoded, summary::Decoder::Check::FormOnly).shape());
        group->sketch.merge_encoded(encoded, group->waiting);
        if (!group->has_batch()) continue;
        group->settled();
        // The next group takes over that memory while it is in the cache.
        if (group->sketch.has_registers()) group->waiting.shrink_to_fit();
      } else {
        const Sketch stored = value_or_fail(Sketch::decode(encoded));
        if (!group) start(stored.shape());
        group->sketch.merge(stored);
      }
    }
  }

  static void combine(Vector& from, Vector& into, AggregateInputData& call, idx_t count) {
    const Items<State*> sources(from, count);
    const Items<State*> targets(into, count);
    for (idx_t row = 0; row < count; ++row) {
      State& source = *sources[row];
      State& target = *targets[row];
      if (!source) continue;
      if (target) {
        target->sketch.merge(source->sketch);
        target->waiting.append_range(source->waiting);
        if (target->has_batch()) target->settled();
      } else if (call.combine_type == AggregateCombineType::ALLOW_DESTRUCTIVE) {
        std::swap(source, target);
      } else {
        target = Groups::make(call, *source);
      }
    }
  }

  template <class Put>
  static void finish(Vector& states, Vector& result, idx_t count, idx_t offset, Put put) {
    const Items<State*> groups(states, count);
    for (idx_t row = 0; row < count; ++row) {
      if (Group* const group = *groups[row]) {
        put(offset + row, group->settled(), group->rank);
      } else {
        FlatVector::SetNull(result, offset + row, true);
      }
    }
  }

  static void encode(Vector& states, AggregateInputData&, Vector& result, idx_t count, idx_t offset) {
    finish(states, result, count, offset,
           [&](idx_t row, const Sketch& sketch, double) { put_blob(result, row, sketch.encode()); });
  }

  static void read_out(Vector& states, AggregateInputData&, Vector& result, idx_t count, idx_t offset) {
    finish(states, result, count, offset, [&](idx_t row, const Sketch& sketch, [[maybe_unused]] double rank) {
      if constexpr (kRanksKeys) {
        vector<Value> ranking;
        for (const auto& [key, weight] : sketch.top(static_cast<std::size_t>(rank))) {
          ranking.push_back(Value::STRUCT({{"key", Value(key)}, {"weight", Value(weight)}}));
        }
        result.SetValue(row, Value::LIST(ListType::GetChildType(result.GetType()), ranking));
      } else if constexpr (kQuantiles) {
        FlatVector::GetData<double>(result)[row] = sketch.quantile(std::clamp(rank, 0.0, 1.0));
      } else if constexpr (requires { sketch.distinct(); }) {
        FlatVector::GetData<double>(result)[row] = sketch.distinct();
      } else {
        FlatVector::GetData<double>(result)[row] = sketch.l2_norm();
      }
    });
  }
};

}  // namespace

void register_aggregates(ExtensionLoader& loader) {
  loader.RegisterFunction(native_function<false, true>("precis_partial"));
  loader.RegisterFunction(native_function<true, true>("precis_merge"));
  loader.RegisterFunction(native_function<true, false>("precis_final"));
  loader.RegisterFunction(ScalarFunction(
      "precis_average", {LogicalType::ANY, LogicalType::BIGINT, LogicalType::BOOLEAN}, LogicalType::DOUBLE, average));
  SketchAggregate<summary::Kll>::register_in(loader);
  SketchAggregate<summary::DDSketch>::register_in(loader);
  SketchAggregate<summary::Hll>::register_in(loader);
  SketchAggregate<summary::Kmv>::register_in(loader);
  SketchAggregate<summary::CountSketch>::register_in(loader);
  SketchAggregate<TopKeys>::register_in(loader);
}

}  // namespace precis::tables
