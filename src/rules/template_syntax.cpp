#include "rules/template_syntax.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <ranges>

#include "promql/lexer.h"

namespace precis::rules {
namespace templates {
namespace {

constexpr std::size_t kNestingLimit = 100;
constexpr std::string_view kSpace = " \t\r\n";

Value number_from(const std::string& text) {
  static const RE2 integer(R"([+-]?(?:0|[1-9]\d*))");
  static const RE2 real(R"([+-]?(?:(?:\d+\.\d*|\.\d+)(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+))");
  if (std::int64_t whole = 0; RE2::FullMatch(text, integer) && absl::SimpleAtoi(text, &whole)) return whole;
  if (double number = 0; RE2::FullMatch(text, real) && absl::SimpleAtod(text, &number)) return number;
  refuse(fmt::format("'{}' is not a decimal number of 64 bits", text));
}

// PromQL's strings are Go's.
std::string unquoted(const std::string& literal) {
  auto tokens = attempt([&] { return promql::tokenize(literal, {}); });
  if (!tokens) refuse(fmt::format("the string {} has an invalid escape, or is not UTF-8", literal));
  return std::move(tokens->front().text);
}

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {
    for (const std::string_view name : kGivenVariables) declare(std::string(name));
  }

  Template::Syntax whole() && {
    if (const std::string closer = statements(syntax_.statements); !closer.empty()) {
      refuse(fmt::format("unexpected {{{{{}}}}}", closer));
    }
    return std::move(syntax_);
  }

 private:
  struct Variable {
    std::string name;
    std::size_t slot;
  };

  // Whatever deepens the tree holds one of these, or takes a step further with it.
  class Deeper {
   public:
    explicit Deeper(std::size_t& depth) : depth_(depth), before_(depth) { step(); }
    Deeper(const Deeper&) = delete;
    Deeper& operator=(const Deeper&) = delete;
    ~Deeper() { depth_ = before_; }
    void step() {
      if (++depth_ > kNestingLimit) refuse(fmt::format("it nests deeper than {}", kNestingLimit));
    }

   private:
    std::size_t& depth_;
    std::size_t before_;
  };

  template <class... Captures>
  bool take(const RE2& pattern, Captures*... captures) {
    return RE2::Consume(&rest_, pattern, captures...);
  }
  bool take(std::string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }
  bool take_keyword(std::string_view word) {
    static const RE2 next_word(R"([ \t\r\n]*(\w+))");
    std::string_view after = rest_;
    std::string_view found;
    if (!RE2::Consume(&after, next_word, &found) || found != word) return false;
    rest_ = after;
    return true;
  }
  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpace), rest_.size())); }
  [[noreturn]] void unexpected() const {
    if (rest_.empty()) refuse("an action is not closed");
    refuse(fmt::format("unexpected '{}'", rest_.substr(0, std::min<std::size_t>(rest_.find_first_of(kSpace, 1), 20))));
  }

  bool at_end_of_command() const {
    static const RE2 end(R"([ \t\r\n]+-\}\}|[ \t\r\n]*(?:\}\}|[|)]|$))");
    std::string_view ahead = rest_;
    return RE2::Consume(&ahead, end);
  }

  void close_action() {
    static const RE2 trimming(R"([ \t\r\n]+-\}\}[ \t\r\n]*)");
    if (take(trimming)) return;
    skip_space();
    if (!take("}}")) unexpected();
  }

  // Adds the text before the next action, and says whether there is one.
  bool open_action(Statements& list) {
    static const RE2 trimming(R"(-[ \t\r\n])");
    std::string_view text = rest_.substr(0, rest_.find("{{"));
    rest_.remove_prefix(text.size());
    const bool opened = take("{{");
    if (opened && take(trimming)) text = text.substr(0, text.find_last_not_of(kSpace) + 1);
    if (!text.empty()) list.push_back({.term = {.constant = std::string(text)}});
    return opened;
  }

  // Returns the keyword that ends them, `else` or `end`, with its action still open; or nothing at the text's end.
  std::string statements(Statements& list) {
    static const RE2 comment(R"((?s)/\*.*?\*/)");
    while (open_action(list)) {
      for (const char* closer : {"else", "end"}) {
        if (take_keyword(closer)) return closer;
      }
      if (take(comment)) {
        close_action();
      } else {
        list.push_back(statement());
      }
    }
    return "";
  }

  Statement statement() {
    using Kind = Statement::Kind;
    if (take_keyword("if")) return block(Kind::If);
    if (take_keyword("with")) return block(Kind::With);
    if (take_keyword("range")) return block(Kind::Range);
    for (const std::string_view word : {"define", "template", "block"}) {
      if (take_keyword(word)) refuse(fmt::format("{{{{{}}}}} is not supported", word));
    }
    for (const auto& [word, kind] : {std::pair("break", Kind::Break), std::pair("continue", Kind::Continue)}) {
      if (!take_keyword(word)) continue;
      if (open_ranges_ == 0) refuse(fmt::format("{{{{{}}}}} stands outside {{{{range}}}}", word));
      close_action();
      return {.kind = kind};
    }
    Statement simple = head(Kind::Print);
    if (!simple.slots.empty()) simple.kind = Kind::Assign;
    return simple;
  }

  // A pipeline, after any variables that it sets.
  Statement head(Statement::Kind kind) {
    static const RE2 targets(R"(\s*(\$[\pL\p{Nd}_]*)\s*(?:,\s*(\$[\pL\p{Nd}_]*)\s*)?(:?=))");
    std::array<std::string, 2> names;
    std::string operation;
    take(targets, names.data(), &names[1], &operation);
    if (!names[1].empty() && kind != Statement::Kind::Range) refuse("only {{range}} sets two variables");
    Statement found{.kind = kind, .term = pipeline()};
    for (const std::string& name : names) {
      if (!name.empty()) found.slots.push_back(operation == ":=" ? declare(name) : slot_of(name));
    }
    close_action();
    return found;
  }

  Statement block(Statement::Kind kind) {
    const Deeper deeper(depth_);
    const std::size_t outer_variables = variables_.size();
    Statement found = head(kind);
    const std::size_t head_variables = variables_.size();
    const int loops = kind == Statement::Kind::Range ? 1 : 0;
    open_ranges_ += loops;
    std::string closer = statements(found.body);
    open_ranges_ -= loops;
    variables_.resize(head_variables);
    if (closer == "else" && loops == 0 && take_keyword(kind == Statement::Kind::If ? "if" : "with")) {
      found.otherwise.push_back(block(kind));  // It shares its {{end}}.
    } else {
      if (closer == "else") {
        close_action();
        closer = statements(found.otherwise);
      }
      if (closer != "end") refuse("an {{end}} is missing");
      close_action();
    }
    variables_.resize(outer_variables);
    return found;
  }

  Term pipeline() {
    Deeper deeper(depth_);
    Term result = command();
    static const RE2 pipe(R"([ \t\r\n]*\|)");
    while (take(pipe)) {
      deeper.step();
      Term next = command();
      if (next.kind != Term::Kind::Call) refuse("only a function can follow '|'");
      next.arguments.push_back(std::move(result));
      result = std::move(next);
    }
    return result;
  }

  Term command() {
    if (at_end_of_command()) refuse(rest_.empty() ? "an action is not closed" : "a value is missing");
    Term first = operand();
    while (!at_end_of_command()) {
      if (!kSpace.contains(rest_.front())) unexpected();
      if (first.kind != Term::Kind::Call) refuse("only a function takes arguments");
      first.arguments.push_back(operand());
    }
    if (first.kind == Term::Kind::Call && first.function->name == "printf" && !first.arguments.empty()) {
      const Term& format = first.arguments.front();
      const auto* text = std::get_if<std::string>(&format.constant);
      if (format.kind == Term::Kind::Constant && text != nullptr) check_format(*text);
    }
    return first;
  }

  Term operand() {
    static const RE2 field(R"(\.([\pL_][\pL\p{Nd}_]*))");
    skip_space();
    Deeper deeper(depth_);
    std::string_view ahead = rest_;
    Term term = RE2::Consume(&ahead, field) ? Term{.kind = Term::Kind::Dot} : primary();
    for (std::string name; take(field, &name);) {
      deeper.step();
      Term owner = std::exchange(term, {.kind = Term::Kind::Field, .constant = name});
      term.arguments.push_back(std::move(owner));
    }
    return term;
  }

  Term primary() {
    static const RE2 string(R"re(("(?:[^"\\\n]|\\.)*"|`[^`]*`))re");
    static const RE2 number(R"(([+-]?\.?\d(?:[eE][+-]|[\w.])*))");
    static const RE2 variable(R"((\$[\pL\p{Nd}_]*))");
    static const RE2 word(R"(([\pL_][\pL\p{Nd}_]*))");
    std::string text;
    if (take(string, &text)) return {.constant = unquoted(text)};
    if (take(number, &text)) return {.constant = number_from(text)};
    if (take(variable, &text)) return {.kind = Term::Kind::Variable, .slot = slot_of(text)};
    if (take(".")) return {.kind = Term::Kind::Dot};
    if (take("(")) return parenthesized();
    if (!take(word, &text)) unexpected();
    if (text == "true" || text == "false") return {.constant = text == "true"};
    const Function* function = find_function(text);
    if (function == nullptr) refuse(fmt::format("the function '{}' is not supported", text));
    syntax_.runs_queries = syntax_.runs_queries || text == "query";
    return {.kind = Term::Kind::Call, .function = function};
  }

  Term parenthesized() {
    Term inner = pipeline();
    skip_space();
    if (!take(")")) refuse("a ')' is missing");
    Term closed{.kind = Term::Kind::Group};
    closed.arguments.push_back(std::move(inner));
    return closed;
  }

  std::size_t declare(std::string name) { return variables_.emplace_back(std::move(name), syntax_.slots++).slot; }

  std::size_t slot_of(const std::string& name) const {
    const auto innermost = std::ranges::find_last(variables_, name, &Variable::name);
    if (innermost.empty()) refuse(fmt::format("the variable '{}' is not defined", name));
    return innermost.front().slot;
  }

  std::string_view rest_;
  Template::Syntax syntax_;
  std::vector<Variable> variables_;
  std::size_t depth_ = 0;
  int open_ranges_ = 0;
};

}  // namespace
}  // namespace templates

Template::Syntax Template::Syntax::parse(std::string_view text) { return templates::Parser(text).whole(); }

}  // namespace precis::rules
