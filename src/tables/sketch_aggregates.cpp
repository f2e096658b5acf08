#include <duckdb/main/extension/extension_loader.hpp>

#include <absl/strings/ascii.h>
#include <boost/unordered/unordered_flat_map.hpp>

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
#include "tables/vectors.h"

namespace precis::tables {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.

// It is not UTF-8, so no text equals it.
constexpr std::string_view kNullKey = "\xFF";

std::string_view key_at(const Items<string_t>& keys, idx_t row) {
  return keys.present(row) ? std::string_view(keys[row].GetData(), keys[row].GetSize()) : kNullKey;
}

struct Tally {
  idx_t row;
  double weight;
};

// The first row of each key in each group, with the weight of them all. Heavy keys are most of any batch.
template <class State>
std::vector<Tally> tallied(Vector& texts, const Items<double>& weights, const Items<State>& groups, idx_t count) {
  // In a file's dictionary a text has one address, which is quicker to compare.
  const bool by_address =
      texts.GetVectorType() == VectorType::DICTIONARY_VECTOR && DictionaryVector::DictionarySize(texts).IsValid();
  const Items<string_t> keys(texts, count);
  const auto tally_by = [&](auto identity) {
    boost::unordered_flat_map<std::pair<State, decltype(identity(0))>, std::size_t> places;
    std::vector<Tally> tallies;
    for (idx_t row = 0; row < count; ++row) {
      if (!weights.present(row)) continue;
      // The sketch must see a negative weight, to refuse it.
      const std::size_t place = weights[row] < 0
                                    ? tallies.size()
                                    : places.try_emplace({groups[row], identity(row)}, tallies.size()).first->second;
      if (place == tallies.size()) tallies.push_back({row, 0});
      tallies[place].weight += weights[row];
    }
    return tallies;
  };
  return by_address ? tally_by([&](idx_t row) { return &keys[row]; })
                    : tally_by([&](idx_t row) { return key_at(keys, row); });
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

  static typename Sketch::Input input_of(const Item& value) {
    if constexpr (kQuantiles) {
      // The sketches rank NaN lowest and DuckDB highest, and the two interpolate infinities differently.
      if (!std::isfinite(value)) throw InvalidInputException("a quantile sketch cannot hold NaN or an infinity");
      return value;
    } else if constexpr (std::is_same_v<typename Sketch::Input, summary::Weighted>) {
      return {summary::scatter(value), 1};
    } else {
      return summary::scatter(value);
    }
  }

  static void add_values(Vector* inputs, AggregateInputData& call, idx_t, Vector& states, idx_t count) {
    const Items<Item> values(inputs[0], count);
    const Items<std::int32_t> widths(inputs[1], count);
    const Items<std::int32_t> depths(inputs[2], count);
    const Items<State*> groups(states, count);
    const auto add = [&](idx_t row, typename Sketch::Input input) {
      State& group = *groups[row];
      if (!group)
        group = Groups::make(
            call, {empty_sketch({static_cast<std::uint32_t>(widths[row]), static_cast<std::uint32_t>(depths[row])})});
      group->waiting.push_back(std::move(input));
      if (group->has_batch()) group->settled();
    };
    if constexpr (kRanksKeys) {
      for (const auto [row, weight] : tallied(inputs[0], Items<double>(inputs[3], count), groups, count))
        add(row, {std::string(key_at(values, row)), weight});
    } else {
      for (idx_t row = 0; row < count; ++row) {
        if (values.present(row)) add(row, input_of(values[row]));
      }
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
          const Value text = key == kNullKey ? Value(LogicalType::VARCHAR) : Value(key);
          ranking.push_back(Value::STRUCT({{"key", text}, {"weight", Value(weight)}}));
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

void register_sketch_aggregates(ExtensionLoader& loader) {
  SketchAggregate<summary::Kll>::register_in(loader);
  SketchAggregate<summary::DDSketch>::register_in(loader);
  SketchAggregate<summary::Hll>::register_in(loader);
  SketchAggregate<summary::Kmv>::register_in(loader);
  SketchAggregate<summary::CountSketch>::register_in(loader);
  SketchAggregate<TopKeys>::register_in(loader);
}

}  // namespace precis::tables
