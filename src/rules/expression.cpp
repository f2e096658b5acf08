#include "rules/expression.h"

#include <algorithm>

#include "metrics/query_reply.h"
#include "promql/accuracy.h"
#include "promql/inputs.h"
#include "promql/parser.h"

namespace precis::rules {
namespace {

[[noreturn]] void wrong_type() { fail(ErrorCode::InvalidArgument, "it must give an instant vector or a scalar"); }

bool may_vary(const promql::Expr& node) {
  return node.as<promql::Number>() == nullptr && node.as<promql::Binary>() == nullptr &&
         node.as<promql::Unary>() == nullptr && !node.calls(promql::FunctionId::Vector);
}

}  // namespace

Expression::Expression(std::string text)
    : text_(std::move(text)), accuracy_(value_or_fail(promql::accuracy_in_comment(text_))) {
  static const promql::Dialect dialect = promql::lenient_dialect();
  const Result<promql::Expr> expr = promql::parse(text_, dialect, promql::Setting());
  if (!expr) {
    doubt_ = expr.error();
    return;
  }
  if (expr->type != promql::Type::Vector && expr->type != promql::Type::Scalar) wrong_type();
  is_constant_ = expr->find(may_vary) == nullptr;
  for (const promql::Input& input : promql::inputs_of(*expr, {0, 0}, dialect)) {
    promql::Matchers& matchers = selectors_.emplace_back(input.selector->get<promql::Selector>().matchers);
    // What a pattern matches depends on the server.
    std::erase_if(matchers, [](const promql::Matcher& matcher) { return matcher.regex != nullptr; });
  }
}

bool Expression::may_read(const promql::Labels& series) const {
  return doubt_ ||
         std::ranges::any_of(selectors_, [&](const promql::Matchers& matchers) { return matches(matchers, series); });
}

metrics::QueryRequest Expression::request(Time time, Instant not_before) const {
  return {.query = text_, .times = {time, time}, .is_alert = true, .accuracy = accuracy_, .not_before = not_before};
}

Samples samples_of(const Reply& reply, Time time, Histograms histograms) {
  metrics::QueryReply parsed = metrics::parse_query_reply(reply.body);
  if (reply.route.execution == metrics::Execution::Forwarded) parsed.require_whole();
  if (parsed.result_type != "vector" && parsed.result_type != "scalar") wrong_type();
  Samples samples;
  for (auto& [labels, points] : parsed.series) {
    if (points.size() != 1) fail(ErrorCode::Corrupt, "a series of the answer does not have one value");
    if (points.front().is_histogram() && histograms == Histograms::Refuse) {
      fail(ErrorCode::Unsupported, "the result holds a native histogram, which precis cannot record");
    }
    samples.push_back({std::move(labels), time, points.front().number()});
  }
  return samples;
}

}  // namespace precis::rules
