#include "promql/inputs.h"

namespace precis::promql {
namespace {

void collect(const Expr& expr, Input outer, Interval request, const Dialect& dialect, std::vector<Input>& inputs) {
  if (const Shift* shift = expr.shift()) {
    if (shift->anchor != Shift::Anchor::None) {
      const Time anchor = anchor_time(*shift, request);
      outer = {nullptr, {anchor, anchor}, true};
    }
    const auto* selector = expr.as<Selector>();
    const Millis depth = selector != nullptr ? selector->depth(dialect) : expr.get<Subquery>().range;
    outer.reach = {dialect.window(outer.reach.from - shift->offset, depth).from, outer.reach.to - shift->offset};
    if (selector != nullptr) inputs.push_back({&expr, outer.reach, outer.anchored});
  }
  for (const Expr& argument : expr.args) collect(argument, outer, request, dialect, inputs);
}

}  // namespace

Time anchor_time(const Shift& shift, Interval request) {
  if (shift.anchor == Shift::Anchor::Start) return request.from;
  return shift.anchor == Shift::Anchor::End ? request.to : shift.at;
}

std::vector<Input> inputs_of(const Expr& expr, Interval request, const Dialect& dialect) {
  std::vector<Input> inputs;
  collect(expr, {nullptr, {0, 0}, false}, request, dialect, inputs);
  return inputs;
}

bool depends_on_request(const Expr& expr) {
  return expr.find([](const Expr& node) {
    return (node.shift() != nullptr && node.shift()->anchor >= Shift::Anchor::Start) || node.calls(FunctionId::Start) ||
           node.calls(FunctionId::End);
  }) != nullptr;
}

}  // namespace precis::promql
