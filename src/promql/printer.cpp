#include "promql/printer.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <fmt/format.h>

#include "base/overloaded.h"

namespace precis::promql {
namespace {

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    // PromQL refuses the escaped apostrophe that C allows.
    quoted += letter == '\'' ? "'" : absl::Utf8SafeCEscape({&letter, 1});
  }
  return quoted + '"';
}

std::string print_name(const std::string& name) { return is_plain_label_name(name) ? name : quote(name); }

template <class Range, class Print>
std::string join(const Range& parts, Print print_part) {
  return absl::StrJoin(parts, ", ", [&](std::string* out, const auto& part) { *out += print_part(part); });
}

std::string print_shift(const Shift& shift) {
  std::string text;
  if (shift.anchor == Shift::Anchor::Fixed) text = fmt::format(" @ {:.3f}", seconds(shift.at));
  if (shift.anchor == Shift::Anchor::Start) text = " @ start()";
  if (shift.anchor == Shift::Anchor::End) text = " @ end()";
  return shift.offset == 0 ? text : text + " offset " + format_duration(shift.offset);
}

std::string print_operand(const Expr& expr) {
  const bool binds_tightly = expr.as<Selector>() || expr.as<Call>() || expr.as<Aggregate>();
  return binds_tightly ? print(expr) : "(" + print(expr) + ")";
}

std::string print_operator(const Binary& binary) {
  std::string text(kOperatorNames.at(std::to_underlying(binary.op)));
  if (binary.returns_bool) text += " bool";
  const bool on = binary.matching.kind == Grouping::Kind::Only;
  if (on || !binary.matching.names.empty() || binary.many != Binary::Many::Neither) {
    text += fmt::format(" {} ({})", on ? "on" : "ignoring", join(binary.matching.names, print_name));
  }
  if (binary.many != Binary::Many::Neither) {
    text += fmt::format(" group_{} ({})", binary.many == Binary::Many::Left ? "left" : "right",
                        join(binary.included, print_name));
  }
  return text;
}

}  // namespace

std::string print(const Matcher& matcher) {
  return fmt::format("{}{}{}", print_name(matcher.name), kMatcherNames.at(std::to_underlying(matcher.kind)),
                     quote(matcher.value));
}

std::string print(const Matchers& matchers) {
  return "{" + join(matchers, [](const Matcher& matcher) { return print(matcher); }) + "}";
}

std::string print(const Expr& expr) {
  const auto arguments = [&] { return join(expr.args, [](const Expr& argument) { return print(argument); }); };
  const Overloaded text_of{
      [](const Number& number) { return fmt::format("{}", number.value); },
      [](const String& string) { return quote(string.value); },
      [](const Selector& selector) {
        const std::string range = selector.range == 0 ? "" : "[" + format_duration(selector.range) + "]";
        // No syntax states a lookback, and the text must differ by it.
        const std::string lookback = selector.lookback == 0 ? "" : fmt::format(" # lookback {}\n", selector.lookback);
        return print(selector.matchers) + range + print_shift(selector.shift) + lookback;
      },
      [&](const Subquery& subquery) {
        return fmt::format("({})[{}:{}]{}", arguments(), format_duration(subquery.range),
                           format_duration(subquery.step), print_shift(subquery.shift));
      },
      [&](const Call& call) {
        return fmt::format("{}({}){}", call.function->name, arguments(), call.keeps_name ? " keep_metric_names" : "");
      },
      [&](const Aggregate& aggregate) {
        return fmt::format("{} {} ({}) ({})", kAggregatorNames.at(std::to_underlying(aggregate.op)),
                           aggregate.grouping.kind == Grouping::Kind::Only ? "by" : "without",
                           join(aggregate.grouping.names, print_name), arguments());
      },
      [&](const Binary& binary) {
        return fmt::format("{} {} {}", print_operand(expr.args[0]), print_operator(binary),
                           print_operand(expr.args[1]));
      },
      [&](const Unary& unary) { return (unary.negates ? "-" : "+") + print_operand(expr.args[0]); },
  };
  return std::visit(text_of, expr.node);
}

}  // namespace precis::promql
