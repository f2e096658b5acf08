#include "promql/parser.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>
#include <boost/unordered/unordered_flat_set.hpp>

#include <cmath>
#include <optional>
#include <tuple>

#include "promql/arithmetic.h"
#include "promql/lexer.h"
#include "promql/metricsql_subset.h"
#include "promql/type_check.h"
#include "promql/value_functions.h"

namespace precis::promql {
namespace {

using Kind = Token::Kind;

constexpr int kPowerPrecedence = 6;

int precedence(Operator op) {
  if (op == Operator::Or) return 1;
  if (is_set_operator(op)) return 2;
  if (is_comparison(op)) return 3;
  if (op == Operator::Add || op == Operator::Subtract) return 4;
  return op == Operator::Power ? kPowerPrecedence : 5;
}

bool is_one_of(const Token& token, std::initializer_list<std::string_view> words) {
  return (token.kind == Kind::Word || token.kind == Kind::Symbol) &&
         std::ranges::any_of(words, [&](std::string_view word) { return absl::EqualsIgnoreCase(token.text, word); });
}

template <class Enum, std::size_t Count>
std::optional<Enum> named_by(const Token& token, const std::array<std::string_view, Count>& names) {
  const auto found = std::ranges::find_if(names, [&](std::string_view name) { return is_one_of(token, {name}); });
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

template <class... Args>
std::vector<Expr> list_of(Args... args) {
  std::vector<Expr> list;
  (list.push_back(std::move(args)), ...);
  return list;
}

// In absent(), versions differ on an equality that follows another kind of matcher on its label.
bool has_late_equality(const Matchers& as_typed) {
  boost::unordered_flat_set<std::string_view> constrained;
  for (const Matcher& one : as_typed) {
    if (one.kind != Matcher::Kind::Equal) constrained.insert(one.name);
    if (one.kind == Matcher::Kind::Equal && constrained.contains(one.name)) return true;
  }
  return false;
}

[[noreturn]] void not_evaluated(std::string_view what) {
  fail(ErrorCode::Unsupported, fmt::format("precis does not evaluate {}", what));
}

class Parser {
 public:
  Parser(std::string_view query, const Dialect& dialect, std::optional<Setting> setting)
      : query_(query), dialect_(dialect), setting_(setting), tokens_(tokenize(query, dialect)) {}

  Expr whole() {
    Expr expr = expression();
    if (peek().kind != Kind::End) unexpected("the end of the query");
    number_nodes(expr);
    return expr;
  }

 private:
  const Token& peek(std::size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take() { return tokens_[std::min(next_++, tokens_.size() - 1)]; }
  bool accept(std::string_view word) {
    const bool found = is_one_of(peek(), {word});
    next_ += found ? 1 : 0;
    return found;
  }
  void expect(std::string_view word) {
    if (!accept(word)) unexpected(fmt::format("'{}'", word));
  }
  [[noreturn]] void refuse(std::string_view cause) const { syntax_error(query_, peek().position, cause); }
  [[noreturn]] void unexpected(std::string_view wanted) const {
    refuse(
        fmt::format("expected {}, found {}", wanted, peek().kind == Kind::End ? "the end" : "'" + peek().text + "'"));
  }

  // Every node that has arguments passes through here. A chain such as a + b + c deepens the tree but not the
  // parser, so both are limited.
  Expr checked(Expr expr) const {
    std::size_t height = 0;
    for (const Expr& argument : expr.args) height = std::max(height, argument.id + 1);
    limit_nesting(height);
    expr.id = height;  // Until the nodes are numbered.
    const Result<Type> type = check_types(expr);
    if (!type) syntax_error(query_, expr.position, type.error().message);
    expr.type = *type;
    return expr;
  }

  static void limit_nesting(std::size_t depth) {
    if (depth > kNestingLimit) fail(ErrorCode::TooLarge, fmt::format("the query nests deeper than {}", kNestingLimit));
  }

  Expr expression(int least_precedence = 0) {
    limit_nesting(++depth_);
    const std::size_t position = peek().position;
    Expr left = unary();
    for (;;) {
      const auto op = named_by<Operator>(peek(), kOperatorNames);
      if (!op || precedence(*op) < least_precedence) break;
      take();
      if (is_comparison(*op) && is_one_of(peek(), {"/"})) not_evaluated("operators that trim native histograms");
      Binary binary = modifiers(*op);
      if (is_one_of(peek(), {"fill", "fill_left", "fill_right"}) && is_one_of(peek(1), {"("})) not_evaluated("fill()");
      Expr right = expression(precedence(*op) + (op == Operator::Power ? 0 : 1));
      left = checked(
          {.node = std::move(binary), .args = list_of(std::move(left), std::move(right)), .position = position});
    }
    --depth_;
    return left;
  }

  Binary modifiers(Operator op) {
    Binary binary{.op = op, .returns_bool = accept("bool")};
    if (!is_one_of(peek(), {"on", "ignoring"})) return binary;
    binary.matching = grouping("on");
    if (!is_one_of(peek(), {"group_left", "group_right"})) return binary;
    binary.many = is_one_of(take(), {"group_left"}) ? Binary::Many::Left : Binary::Many::Right;
    if (is_one_of(peek(), {"("})) binary.included = label_list();
    return binary;
  }

  Expr unary() {
    const std::size_t position = peek().position;
    if (!is_one_of(peek(), {"-", "+"})) return postfix();
    const bool negates = take().text == "-";
    Expr operand = expression(kPowerPrecedence);
    if (const auto* number = operand.as<Number>()) {
      return {.node = Number{negates ? -number->value : number->value}, .type = Type::Scalar, .position = position};
    }
    return checked({.node = Unary{negates}, .args = list_of(std::move(operand)), .position = position});
  }

  Expr postfix() {
    const std::size_t position = peek().position;
    bool bare = !is_one_of(peek(), {"("});
    bool has_offset = false;
    Expr expr = primary();
    for (;;) {
      auto* selector = bare ? std::get_if<Selector>(&expr.node) : nullptr;
      if (is_one_of(peek(), {"anchored", "smoothed"})) not_evaluated("anchored or smoothed selectors");
      if (is_one_of(peek(), {"offset", "@"})) {
        if (!bare || expr.shift() == nullptr) refuse("offset and @ must follow a selector or a subquery");
        shift(selector != nullptr ? selector->shift : std::get<Subquery>(expr.node).shift, has_offset);
      } else if (!accept("[")) {
        return expr;
      } else if (const Millis range = bracketed_duration(); accept(":")) {
        const Millis step = is_one_of(peek(), {"]"}) ? dialect_.subquery_step : bracketed_duration();
        expect("]");
        expr = checked({.node = Subquery{range, step}, .args = list_of(std::move(expr)), .position = position});
        bare = true;
        has_offset = false;
      } else {
        if (selector == nullptr || selector->range != 0 || has_offset ||
            selector->shift.anchor != Shift::Anchor::None) {
          refuse("a range must directly follow a selector");
        }
        expect("]");
        selector->range = range;
        selector->lookback = 0;
        expr.type = Type::Matrix;
      }
    }
  }

  void shift(Shift& target, bool& has_offset) {
    if (accept("offset")) {
      if (std::exchange(has_offset, true)) refuse("offset is given twice");
      target.offset = offset();
      return;
    }
    expect("@");
    if (target.anchor != Shift::Anchor::None) refuse("@ is given twice");
    if (is_one_of(peek(), {"start", "end"})) {
      target.anchor = is_one_of(take(), {"start"}) ? Shift::Anchor::Start : Shift::Anchor::End;
      expect("(");
      expect(")");
      return;
    }
    const double sign = is_one_of(peek(), {"-", "+"}) && take().text == "-" ? -1 : 1;
    if (!at_number() || peek().number > seconds(290 * kYear)) unexpected("a timestamp");
    target.anchor = Shift::Anchor::Fixed;
    target.at = std::llround(sign * take().number * 1000);
  }

  bool at_number() const {
    return peek().kind == Kind::Number || (peek().kind == Kind::Duration && dialect_.durations_are_numbers);
  }

  double duration_literal() {
    if (peek().kind != Kind::Duration && !(at_number() && dialect_.durations_are_numbers)) unexpected("a duration");
    return take().number;
  }

  Millis bracketed_duration() {
    const bool is_literal = !dialect_.duration_arithmetic || is_one_of(peek(1), {":", "]"});
    const Millis span = is_literal ? literal_millis() : computed_millis([&] { return expression(); });
    if (span <= 0) refuse("a duration must be positive");
    return span;
  }

  // Arithmetic in an offset needs parentheses: `m offset 1m + 2` adds two to m.
  Millis offset() {
    const Millis sign = accept("-") ? -1 : 1;
    if (dialect_.duration_arithmetic) {
      const bool is_signed = sign == -1 || accept("+");
      const bool in_parentheses = is_one_of(peek(), {"("});
      const Millis span = at_number() ? literal_millis() : computed_millis([&] { return primary(); });
      const bool ends_at_sum = is_signed && dialect_.duration_functions;
      if (in_parentheses &&
          (is_one_of(peek(), {"*", "/", "%", "^"}) || (!ends_at_sum && is_one_of(peek(), {"+", "-"})))) {
        fail(ErrorCode::Unsupported, "the upstream may read the operator after an offset in parentheses as part of it");
      }
      return sign * span;
    }
    const Millis span = literal_millis();
    if (span == 0) fail(ErrorCode::Unsupported, "versions differ on an offset of zero");
    return sign * span;
  }

  double in_range(double span) const {
    if (!(std::abs(span) < seconds(100 * kYear))) refuse("a duration must be under 100 years");
    return span;
  }

  [[noreturn]] static void rounded_differently() {
    fail(ErrorCode::Unsupported, "versions round this duration differently");
  }

  Millis literal_millis() {
    const double span = in_range(duration_literal());
    const Millis whole = std::llround(span * 1000);
    const bool loses_one = dialect_.rounds_milliseconds && static_cast<Millis>(span * 1e9) != whole * 1'000'000;
    if (seconds(whole) != span || loses_one) rounded_differently();
    return whole;
  }

  // The upstream cuts off what arithmetic leaves of a millisecond.
  template <class Read>
  Millis computed_millis(Read read) {
    const bool outer = std::exchange(in_duration_, true);
    const Expr expr = read();
    in_duration_ = outer;
    const double span = in_range(constant(expr)) * 1000;
    if (expr.as<Number>() != nullptr && span != std::trunc(span)) rounded_differently();
    return static_cast<Millis>(span);
  }

  double constant(const Expr& expr) const {
    if (const auto* number = expr.as<Number>(); number != nullptr && std::isfinite(number->value)) return number->value;
    if (const auto* unary = expr.as<Unary>()) return (unary->negates ? -1 : 1) * constant(expr.args[0]);
    if (expr.calls(FunctionId::MinOf)) return smaller(constant(expr.args[0]), constant(expr.args[1]));
    if (expr.calls(FunctionId::MaxOf)) return larger(constant(expr.args[0]), constant(expr.args[1]));
    const auto* binary = expr.as<Binary>();
    if (binary == nullptr || binary->op > Operator::Power) refuse("a duration may only use numbers and + - * / % ^");
    const double right = constant(expr.args[1]);
    if (right == 0 && (binary->op == Operator::Divide || binary->op == Operator::Modulo)) refuse("division by zero");
    const Value result = apply(binary->op, {constant(expr.args[0])}, {right});
    if (result.slack != 0) rounded_differently();
    return result.value;
  }

  Expr primary() {
    const std::size_t position = peek().position;
    if (accept("(")) {
      Expr inner = expression();
      expect(")");
      return inner;
    }
    if (at_number()) return {.node = Number{take().number}, .type = Type::Scalar, .position = position};
    if (is_one_of(peek(), {"inf", "nan"})) {
      const double value = is_one_of(take(), {"inf"}) ? summary::kInfinity : summary::kNaN;
      return {.node = Number{value}, .type = Type::Scalar, .position = position};
    }
    if (peek().kind == Kind::String) return {.node = String{take().text}, .type = Type::String, .position = position};
    const auto aggregator = named_by<Aggregator>(peek(), kAggregatorNames);
    if (aggregator && is_one_of(peek(1), {"(", "by", "without"})) return aggregate(*aggregator);
    if (is_one_of(peek(), {"limitk", "limit_ratio"}) && is_one_of(peek(1), {"by", "without"})) {
      not_evaluated(peek().text + "()");
    }
    if (peek().kind == Kind::Word && is_one_of(peek(1), {"("})) return call();
    return {.node = Selector{.matchers = matchers(), .lookback = setting_ ? setting_->lookback : 0},
            .position = position};
  }

  Expr aggregate(Aggregator op) {
    const std::size_t position = take().position;
    std::optional<Grouping> groups;
    if (is_one_of(peek(), {"by", "without"})) groups = grouping("by");
    std::vector<Expr> args = arguments();
    if (!groups && is_one_of(peek(), {"by", "without"})) groups = grouping("by");
    return checked({.node = Aggregate{op, groups.value_or(Grouping{})}, .args = std::move(args), .position = position});
  }

  Expr call() {
    const Token& name = take();
    // In a duration these are keywords, in any case.
    const bool is_keyword =
        in_duration_ && dialect_.duration_functions && is_one_of(name, {"step", "range", "min_of", "max_of"});
    const Function* function = find_function(is_keyword ? absl::AsciiStrToLower(name.text) : name.text);
    const auto is_known = [&] { return function->probe.empty() || dialect_.optional_functions.contains(name.text); };
    if (function == nullptr || (in_duration_ ? !is_keyword : !is_known())) not_evaluated(name.text + "()");
    Expr expr = checked({.node = Call{function}, .args = arguments(), .position = name.position});

    const bool of_absence = expr.calls(FunctionId::Absent) || expr.calls(FunctionId::AbsentOverTime);
    if (of_absence && expr.args[0].as<Selector>() != nullptr && last_selector_has_late_equality_) {
      fail(ErrorCode::Unsupported, "versions differ on absent of a selector with two matchers on one label");
    }
    if (!expr.calls(FunctionId::Step) && !expr.calls(FunctionId::Range)) return expr;
    if (!setting_) not_evaluated(name.text + "() without a request");
    const Millis span = expr.calls(FunctionId::Step) ? setting_->step : setting_->range;
    return {.node = Number{seconds(span)}, .type = Type::Scalar, .position = name.position};
  }

  std::vector<Expr> arguments() {
    expect("(");
    std::vector<Expr> args;
    while (!accept(")")) {
      if (!args.empty()) expect(",");
      args.push_back(expression());
    }
    return args;
  }

  Grouping grouping(std::string_view keeping_word) {
    return {is_one_of(take(), {keeping_word}) ? Grouping::Kind::Only : Grouping::Kind::Except, label_list()};
  }

  std::vector<std::string> label_list() {
    expect("(");
    std::vector<std::string> names;
    while (!accept(")")) {
      const bool quoted = peek().kind == Kind::String;
      if (is_one_of(peek(), {"without", "inf", "nan"}) || (quoted && !dialect_.quoted_grouping)) unexpected("a label");
      names.push_back(label_name());
      if (!is_one_of(peek(), {")"})) expect(",");
    }
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
    return names;
  }

  std::string label_name() {
    const bool quoted = peek().kind == Kind::String && dialect_.quoted_names && !peek().text.empty();
    if (!quoted && (peek().kind != Kind::Word || !is_plain_label_name(peek().text))) unexpected("a label");
    return take().text;
  }

  Matchers matchers() {
    Matchers found;
    const bool named = peek().kind == Kind::Word;
    if (is_one_of(peek(), {"bool", "on", "ignoring", "group_left", "group_right", "atan2"}) ||
        (!named && !is_one_of(peek(), {"{"}))) {
      unexpected("an expression");
    }
    if (named) found.push_back({.name = std::string(kMetricName), .value = take().text});
    for (const bool braced = accept("{"); braced && !accept("}");) {
      found.push_back(matcher());
      if (named && found.back().name == kMetricName) refuse("the metric's name is given twice");
      if (!is_one_of(peek(), {"}"})) expect(",");
    }
    if (std::ranges::all_of(found, [](const Matcher& one) { return one.matches(""); })) {
      refuse("a selector needs a matcher that does not match the empty string");
    }
    last_selector_has_late_equality_ = has_late_equality(found);
    std::ranges::sort(found, {}, [](const Matcher& one) { return std::tie(one.name, one.kind, one.value); });
    return found;
  }

  Matcher matcher() {
    if (peek().kind == Kind::String && is_one_of(peek(1), {",", "}"})) {
      return {.name = std::string(kMetricName), .value = label_name()};
    }
    std::string name = label_name();
    const auto kind = named_by<Matcher::Kind>(peek(), kMatcherNames);
    if (!kind) unexpected("=, !=, =~ or !~");
    take();
    if (peek().kind != Kind::String) unexpected("a string");
    Matcher one{std::move(name), *kind, take().text};
    if (*kind >= Matcher::Kind::Regex) one.regex = compile_regex(one.value, dialect_);
    return one;
  }

  std::string_view query_;
  const Dialect& dialect_;
  std::optional<Setting> setting_;
  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  std::size_t depth_ = 0;
  bool in_duration_ = false;
  bool last_selector_has_late_equality_ = false;
};

}  // namespace

std::size_t number_nodes(Expr& expr, std::size_t first) {
  expr.id = first++;
  for (Expr& argument : expr.args) first = number_nodes(argument, first);
  return first;
}

Result<Expr> parse(std::string_view query, const Dialect& dialect, std::optional<Setting> setting) {
  return attempt([&] {
    if (query.size() > kQueryBytesLimit) fail(ErrorCode::TooLarge, "the query is longer than 256 KiB");
    if (dialect.is_metricsql) return metricsql::exact_subset(query, dialect);
    return Parser(query, dialect, setting).whole();
  });
}

}  // namespace precis::promql
