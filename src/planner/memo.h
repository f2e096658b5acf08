#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <set>
#include <string>
#include <tuple>

#include "planner/choice.h"
#include "planner/deployment.h"
#include "planner/facts.h"
#include "planner/problem.h"

namespace precis::planner {

using Forms = std::vector<Form>;

// Work or state that several demands may have in common. Its identity leaves out the window and the offset, which
// only set how much of it is needed.
struct Build {
  enum class Kind : std::uint8_t {
    RawData,     // What the raw engine keeps of a source, by the millisecond.
    Following,   // Taking in each new sample of a scan.
    Reading,     // Asking the upstream for them, by reads a second.
    Fetching,    // Reading history for queries that run once, by the millisecond.
    Rereading,   // Reading history again for the far edge of a window.
    Samples,     // Raw samples in memory, by the millisecond.
    Groups,      // The keys of a view.
    Summary,     // Panes, or one measure of a view, by the millisecond.
    Evaluation,  // Of one expression, by nanoseconds a second.
    Steps,       // Its results, by the byte.
  };

  Kind kind;
  const Scan* scan;
  const Keys* keys = nullptr;
  const Form* form = nullptr;
  const std::string* text = nullptr;  // A measure's value, or an expression.
  Millis period = 0;                  // The width of a pane, or a step.
  int levels = 1;
  std::int64_t variant = 0;  // Whatever else tells two builds apart.

  Usage fixed{};
  Usage per_unit{};

  Usage at(double amount) const { return fixed + (per_unit * amount); }
};

// A choice whose parts are held by the memo.
struct Method {
  Materialization materialization = Materialization::Query;
  const Scan* scan = nullptr;
  const Forms* forms = nullptr;
  const Keys* keys = nullptr;
  Millis pane = 0;
  int levels = 1;

  Choice choice() const {
    return {materialization,
            scan != nullptr ? scan->filter : std::vector<Condition>(),
            forms != nullptr ? *forms : Forms(),
            keys != nullptr ? std::optional(*keys) : std::nullopt,
            pane,
            levels};
  }
  bool operator==(const Method&) const = default;
};

// Holds one copy of each thing, so that equal things have one address and equal builds one number.
class Memo {
 public:
  template <class T>
  const T* intern(const T& value) {
    return &*std::get<std::set<T>>(values_).insert(value).first;
  }

  // `price` fills in the usage of a build that is new.
  template <class Price>
  std::uint32_t build(Build wanted, Price price) {
    const Identity identity{wanted.kind, wanted.scan,   wanted.keys,   wanted.form,
                            wanted.text, wanted.period, wanted.levels, wanted.variant};
    const auto [entry, is_new] = numbers_.try_emplace(identity, builds_.size());
    if (is_new) price(builds_.emplace_back(wanted));
    return entry->second;
  }

  const std::vector<Build>& builds() const { return builds_; }

 private:
  using Identity =
      std::tuple<Build::Kind, const Scan*, const Keys*, const Form*, const std::string*, Millis, int, std::int64_t>;

  std::tuple<std::set<Scan>, std::set<Keys>, std::set<Form>, std::set<Forms>, std::set<std::string>> values_;
  boost::unordered_flat_map<Identity, std::uint32_t> numbers_;
  std::vector<Build> builds_;
};

}  // namespace precis::planner
