#include "metrics/request.h"

#include <re2/re2.h>

#include "metrics/reply.h"

namespace precis::metrics {

// A query that cannot call range() is the same query over every range.
promql::Setting QueryRequest::setting() const {
  static const RE2 may_call_range(R"((?i)range\s*[(#])", RE2::Latin1);
  return {times.step, RE2::PartialMatch(query, may_call_range) ? times.end - times.start : 0, lookback};
}

http::Form QueryRequest::form() const {
  const auto in_millis = [](Millis span) { return std::to_string(span) + "ms"; };
  http::Form form{{"query", query}};
  if (times.is_range()) {
    form.append_range(
        http::Form{{"start", time_text(times.start)}, {"end", time_text(times.end)}, {"step", in_millis(times.step)}});
  } else {
    form.emplace_back("time", time_text(times.end));
  }
  if (lookback != 0) form.emplace_back("lookback_delta", in_millis(lookback));
  if (limit != 0) form.emplace_back("limit", std::to_string(limit));
  form.append_range(passed);
  return form;
}

}  // namespace precis::metrics
