#include "promql/arithmetic.h"

#include <utility>

namespace precis::promql {
namespace {

double compute(Operator op, double left, double right) {
  switch (op) {
    case Operator::Add: return left + right;
    case Operator::Subtract: return left - right;
    case Operator::Multiply: return left * right;
    case Operator::Divide: return left / right;
    case Operator::Modulo: return std::fmod(left, right);
    case Operator::Power: return std::pow(left, right);
    case Operator::Atan2: return std::atan2(left, right);
    default: std::unreachable();
  }
}

// Go has its own power and arc tangent, whose last bits differ from the C library's.
double library_roundings(Operator op, double left, double right, double result) {
  if (op == Operator::Atan2) return 8;
  if (op != Operator::Power) return 0;
  const auto whole = [](double number) { return number == std::trunc(number); };
  const bool exact = right == 0 || right == 1 || right == 2 || right == 0.5 || (left == 2 && whole(right)) ||
                     (whole(left) && whole(right) && right > 0 && std::abs(result) <= 0x1p53);
  return exact ? 0 : 8 + std::abs(right) + std::abs(std::log(std::abs(left)));
}

}  // namespace

Value apply(Operator op, Value left, Value right) {
  Value result{compute(op, left.value, right.value)};
  if (left.slack != 0 || right.slack != 0) {
    result.slack = through([&](double moved) { return compute(op, moved, right.value); }, left).slack +
                   through([&](double moved) { return compute(op, left.value, moved); }, right).slack;
    // Neither end of a divisor's slack shows the pole between them.
    if (op == Operator::Divide && right.slack != 0 && right.slack >= std::abs(right.value)) result.slack = kInfinity;
    result = rounded(result, 2);
  }
  return op < Operator::Power || result.value == 0
             ? result
             : rounded(result, library_roundings(op, left.value, right.value, result.value));
}

bool compare(Operator op, Value left, Value right) {
  if (too_close_to_call(left, right)) undecided("a comparison");
  switch (op) {
    case Operator::Equal: return left.value == right.value;
    case Operator::NotEqual: return left.value != right.value;
    case Operator::Less: return left.value < right.value;
    case Operator::LessEqual: return left.value <= right.value;
    case Operator::Greater: return left.value > right.value;
    case Operator::GreaterEqual: return left.value >= right.value;
    default: std::unreachable();
  }
}

}  // namespace precis::promql
