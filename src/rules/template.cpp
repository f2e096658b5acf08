#include "rules/template.h"

#include <fmt/format.h>

#include "rules/template_syntax.h"

namespace precis::rules {
namespace templates {
namespace {

constexpr int kStepLimit = 100'000;

class Interpreter {
 public:
  Interpreter(const Template::Syntax& syntax, const Template::Context& context)
      : context_(context),
        variables_{Root{}, context.sample.labels, context.site.external_labels, context.site.external_url,
                   context.sample.value} {
    variables_.resize(syntax.slots);
    run(syntax.statements, Root{});
  }

  std::string text() && { return std::move(text_); }

 private:
  using Kind = Statement::Kind;
  enum class Flow : std::uint8_t { Onward, Break, Continue };

  void count_step() {
    if (++steps_ > kStepLimit) fail(ErrorCode::TooLarge, fmt::format("it takes more than {} steps", kStepLimit));
  }

  Flow run(const Statements& statements, const Value& dot) {
    for (const Statement& statement : statements) {
      if (const Flow flow = run(statement, dot); flow != Flow::Onward) return flow;
    }
    return Flow::Onward;
  }

  Flow run(const Statement& statement, const Value& dot) {
    const Value value = evaluate(statement.term, dot);
    for (const std::size_t slot : statement.slots) variables_[slot] = value;
    switch (statement.kind) {
      // An action prints what a pointer points to, without the mark that `print` gives it.
      case Kind::Print: append(text_, print(value).substr(std::holds_alternative<Sample>(value) ? 1 : 0)); break;
      case Kind::Assign: break;
      case Kind::If: return run(is_true(value) ? statement.body : statement.otherwise, dot);
      case Kind::With: return is_true(value) ? run(statement.body, value) : run(statement.otherwise, dot);
      case Kind::Range: return loop(statement, value) ? Flow::Onward : run(statement.otherwise, dot);
      case Kind::Break: return Flow::Break;
      case Kind::Continue: return Flow::Continue;
    }
    return Flow::Onward;
  }

  // Says whether there was any element.
  bool loop(const Statement& range, const Value& collection) {
    std::int64_t turns = 0;
    const auto goes_on_after = [&](const Value& key, const Value& element) {
      count_step();
      ++turns;
      if (range.slots.size() == 2) variables_[range.slots.front()] = key;
      if (!range.slots.empty()) variables_[range.slots.back()] = element;
      return run(range.body, element) != Flow::Break;
    };
    if (const auto* labels = std::get_if<promql::Labels>(&collection)) {
      for (const auto [name, value] : *labels) {
        if (!goes_on_after(std::string(name), std::string(value))) break;
      }
    } else if (const auto* count = std::get_if<std::int64_t>(&collection)) {
      while (turns < *count && goes_on_after(turns, turns)) {
      }
    } else {
      for (const Sample& sample : *as<Vector>(collection)) {
        if (!goes_on_after(turns, sample)) break;
      }
    }
    return turns > 0;
  }

  Value evaluate(const Term& term, const Value& dot) {
    count_step();
    switch (term.kind) {
      case Term::Kind::Constant: return term.constant;
      case Term::Kind::Dot: return dot;
      case Term::Kind::Variable: return variables_[term.slot];
      case Term::Kind::Field: return field(evaluate(term.arguments.front(), dot), as<std::string>(term.constant));
      case Term::Kind::Group: return evaluate(term.arguments.front(), dot);
      case Term::Kind::Call: return call(term, dot);
    }
    std::unreachable();
  }

  Value field(const Value& owner, const std::string& name) const {
    if (const auto* labels = std::get_if<promql::Labels>(&owner)) return std::string(labels->get(name));
    const bool is_root = std::holds_alternative<Root>(owner);
    const Sample* sample = is_root ? &context_.sample : std::get_if<Sample>(&owner);
    if (sample != nullptr && name == "Labels") return sample->labels;
    if (sample != nullptr && name == "Value") return sample->value;
    if (is_root && name == "ExternalLabels") return context_.site.external_labels;
    if (is_root && name == "ExternalURL") return context_.site.external_url;
    refuse(fmt::format("{} has no field {}", type_name(owner), name));
  }

  Value call(const Term& term, const Value& dot) {
    const Function& function = *term.function;
    if (term.arguments.size() < function.least_arguments || term.arguments.size() > function.most_arguments) {
      refuse(fmt::format("{} does not take {} arguments", function.name, term.arguments.size()));
    }
    std::vector<Value> arguments;
    for (const Term& argument : term.arguments) {
      if (function.name == (is_true(arguments.emplace_back(evaluate(argument, dot))) ? "or" : "and")) break;
    }
    Result<Value> result = attempt([&] { return function.call(arguments, context_); });
    if (!result) fail(result.error().code, fmt::format("{}: {}", function.name, result.error().message));
    return *std::move(result);
  }

  const Template::Context& context_;
  std::vector<Value> variables_;
  std::string text_;
  int steps_ = 0;
};

}  // namespace
}  // namespace templates

Template::Template(std::string text)
    : text_(std::move(text)), syntax_(std::make_shared<const Syntax>(Syntax::parse(text_))) {}

bool Template::runs_queries() const { return syntax_->runs_queries; }

std::string Template::expand(const Context& context) const { return templates::Interpreter(*syntax_, context).text(); }

}  // namespace precis::rules
