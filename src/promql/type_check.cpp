#include "promql/type_check.h"

#include <fmt/format.h>

#include "base/overloaded.h"

namespace precis::promql {
namespace {

void require(bool condition, std::string_view otherwise) {
  if (!condition) fail(ErrorCode::InvalidArgument, std::string(otherwise));
}

std::string_view describe(Type type) {
  switch (type) {
    case Type::Scalar: return "a scalar";
    case Type::Vector: return "an instant vector";
    case Type::Matrix: return "a range vector";
    case Type::String: return "a string";
  }
  std::unreachable();
}

void check_arguments(std::string_view name, std::string_view parameters, const std::vector<Expr>& args) {
  const bool repeats = parameters.ends_with('*');
  const bool last_is_optional = repeats || parameters.ends_with('?');
  if (last_is_optional) parameters.remove_suffix(1);
  if (args.size() + (last_is_optional ? 1 : 0) < parameters.size() || (args.size() > parameters.size() && !repeats)) {
    fail(ErrorCode::InvalidArgument, fmt::format("{} cannot take {} arguments", name, args.size()));
  }
  for (std::size_t index = 0; index < args.size(); ++index) {
    const auto wanted = static_cast<Type>(parameters[std::min(index, parameters.size() - 1)]);
    if (args[index].type == wanted) continue;
    fail(ErrorCode::InvalidArgument, fmt::format("argument {} of {} must be {}, not {}", index + 1, name,
                                                 describe(wanted), describe(args[index].type)));
  }
}

Type operand_type(const Expr& operand) {
  require(operand.type == Type::Scalar || operand.type == Type::Vector, "operators take scalars and instant vectors");
  return operand.type;
}

Type binary_type(const Binary& binary, Type left, Type right) {
  const bool scalars = left == Type::Scalar && right == Type::Scalar;
  const bool vectors = left == Type::Vector && right == Type::Vector;
  const bool on = binary.matching.kind == Grouping::Kind::Only;
  const bool grouped = binary.many != Binary::Many::Neither;
  require(!binary.returns_bool || is_comparison(binary.op), "only a comparison takes bool");
  require(!scalars || !is_comparison(binary.op) || binary.returns_bool, "a comparison of scalars needs bool");
  require(vectors || (!on && !grouped && binary.matching.names.empty()), "only vectors are matched by labels");
  require(!is_set_operator(binary.op) || (vectors && !grouped), "and, or and unless take two vectors, with no group");
  require(!on || std::ranges::none_of(binary.included, [&](const auto& name) { return binary.matching.keeps(name); }),
          "a label is both matched on and included");
  return scalars ? Type::Scalar : Type::Vector;
}

std::string_view parameters_of(Aggregator op) {
  if (op == Aggregator::CountValues) return "tv";
  return op == Aggregator::Quantile || is_ranking(op) ? "sv" : "v";
}

}  // namespace

Result<Type> check_types(const Expr& expr) {
  const Overloaded type_of{
      [](const Number&) { return Type::Scalar; },
      [](const String&) { return Type::String; },
      [](const Selector& selector) { return selector.range == 0 ? Type::Vector : Type::Matrix; },
      [&](const Subquery&) {
        check_arguments("a subquery", "v", expr.args);
        return Type::Matrix;
      },
      [&](const Call& call) {
        check_arguments(call.function->name, call.function->parameters, expr.args);
        return call.function->result;
      },
      [&](const Aggregate& aggregate) {
        check_arguments(kAggregatorNames.at(std::to_underlying(aggregate.op)), parameters_of(aggregate.op), expr.args);
        return Type::Vector;
      },
      [&](const Binary& binary) { return binary_type(binary, operand_type(expr.args[0]), operand_type(expr.args[1])); },
      [&](const Unary&) { return operand_type(expr.args[0]); },
  };
  return attempt([&] { return std::visit(type_of, expr.node); });
}

}  // namespace precis::promql
