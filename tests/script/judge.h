#pragma once

#include <map>

#include "promql/engine.h"
#include "script.h"

namespace precis::script {

// The samples that a script has loaded. Like a feed, it fails on those that the engine does not take.
class Storage : public promql::Source {
 public:
  void load(const Load& command);
  void clear() { series_.clear(); }

  promql::Selection select(const promql::Expr& selector, Interval span) override;

 private:
  struct Series {
    std::map<Time, Point> points;
    bool has_start_times = false;
  };
  std::map<promql::Labels, Series> series_;
};

struct Verdict {
  enum class Kind : std::uint8_t { Passed, Failed, Skipped };
  Kind kind = Kind::Passed;
  std::string reason{};
};

// Skips only what the server would not evaluate itself.
Verdict judge(const Eval& eval, Storage& storage, const promql::Dialect& dialect);

}  // namespace precis::script
