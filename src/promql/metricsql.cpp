#include "promql/metricsql.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>

#include <cmath>
#include <deque>

#include "promql/lexer.h"
#include "promql/metricsql_functions.h"
#include "promql/metricsql_lexer.h"
#include "promql/parser.h"

namespace precis::promql::metricsql {
namespace {

using Kind = Node::Kind;

// Templates that call each other grow a query exponentially.
constexpr std::size_t kWorkLimit = 500'000;
constexpr std::size_t kBytesInWeight = 64;
constexpr int kPowerPrecedence = 6;

std::optional<int> precedence(const Token& token) {
  static constexpr auto kOperators = std::to_array<std::pair<std::string_view, int>>({{"default", -1},
                                                                                      {"if", 0},
                                                                                      {"ifnot", 0},
                                                                                      {"or", 1},
                                                                                      {"and", 2},
                                                                                      {"unless", 2},
                                                                                      {"==", 3},
                                                                                      {"!=", 3},
                                                                                      {"<", 3},
                                                                                      {"<=", 3},
                                                                                      {">", 3},
                                                                                      {">=", 3},
                                                                                      {"+", 4},
                                                                                      {"-", 4},
                                                                                      {"*", 5},
                                                                                      {"/", 5},
                                                                                      {"%", 5},
                                                                                      {"atan2", 5},
                                                                                      {"^", kPowerPrecedence}});
  for (const auto& [name, level] : kOperators) {
    if (token.kind != Token::Kind::String && absl::EqualsIgnoreCase(token.text, name)) return level;
  }
  return std::nullopt;
}

// The name of a selector that is nothing else, which is how a label's name is passed to a template.
const std::string* bare_name(const Node& node) {
  if (node.alternatives.size() != 1 || node.alternatives[0].size() != 1) return nullptr;
  const Matcher& only = node.alternatives[0][0];
  return only.name == kMetricName && only.kind == Matcher::Kind::Equal ? &only.value : nullptr;
}

// What a name stands for: a template, whose tokens are read again at each use, or an argument of one.
struct Binding {
  const Binding* outer;
  std::string_view name;
  std::vector<std::string_view> parameters{};
  std::size_t body = 0;
  std::optional<Node> argument{};
};

class Parser {
 public:
  explicit Parser(std::string_view query) : query_(query), tokens_(tokenize(query)) {}

  Node whole() {
    Node node = expression();
    if (peek().kind != Token::Kind::End) unexpected("the end of the query");
    return node;
  }

 private:
  const Token& peek(std::size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take() {
    spend(1 + (peek().text.size() / kBytesInWeight));
    return tokens_[std::min(next_++, tokens_.size() - 1)];
  }
  bool at(std::string_view word, std::size_t ahead = 0) const {
    return peek(ahead).kind != Token::Kind::String && absl::EqualsIgnoreCase(peek(ahead).text, word);
  }
  bool accept(std::string_view word) {
    if (!at(word)) return false;
    take();
    return true;
  }
  void expect(std::string_view word) {
    if (!accept(word)) unexpected(fmt::format("'{}'", word));
  }
  [[noreturn]] void refuse(std::string_view cause) const { syntax_error(query_, peek().position, cause); }
  [[noreturn]] void unexpected(std::string_view wanted) const {
    refuse(fmt::format("expected {}, found {}", wanted,
                       peek().kind == Token::Kind::End ? "the end" : "'" + peek().text + "'"));
  }
  const std::string& word(std::string_view wanted) {
    if (peek().kind != Token::Kind::Word) unexpected(wanted);
    return take().text;
  }
  // The items between parentheses. A comma may follow the last.
  template <class Read>
  void list(Read read_item) {
    for (expect("("); !accept(")");) {
      read_item();
      if (!at(")")) expect(",");
    }
  }

  void spend(std::size_t work) {
    work_ += work;
    if (work_ > kWorkLimit) fail(ErrorCode::TooLarge, "the query's templates expand to more than 500,000 parts");
  }
  static void limit_nesting(std::size_t depth) {
    if (depth > kNestingLimit) fail(ErrorCode::TooLarge, fmt::format("the query nests deeper than {}", kNestingLimit));
  }
  static Node above(Node node, Node argument) {
    node.height = std::max(node.height, argument.height + 1);
    node.weight += argument.weight;
    limit_nesting(node.height);
    node.args.push_back(std::move(argument));
    return node;
  }

  const Binding* bound(std::string_view name) {
    const Binding* binding = scope_;
    for (; binding != nullptr && binding->name != name; binding = binding->outer) spend(1);
    return binding;
  }

  // A template sees what was defined before it, and so never itself.
  Node expand(const Binding& binding, std::vector<Node> arguments = {}) {
    if (arguments.size() != binding.parameters.size()) {
      refuse(fmt::format("the template {} takes {} arguments", binding.name, binding.parameters.size()));
    }
    if (binding.argument) {
      spend(binding.argument->weight);
      return *binding.argument;
    }
    const Binding* const caller = std::exchange(scope_, binding.outer);
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      scope_ = &bindings_.emplace_back(
          Binding{.outer = scope_, .name = binding.parameters[index], .argument = std::move(arguments[index])});
    }
    const std::size_t resume = std::exchange(next_, binding.body);
    Node node = expression();
    if (!at(",") && !at(")")) unexpected("the end of the template");
    next_ = resume;
    scope_ = caller;
    return node;
  }

  Node with_templates() {
    const Binding* const outer = scope_;
    take();
    list([&] {
      Binding binding{.outer = scope_, .name = word("a template's name")};
      if (at("(")) list([&] { binding.parameters.emplace_back(word("a parameter")); });
      expect("=");
      binding.body = next_;
      for (int open = 0; open > 0 || (!at(",") && !at(")")); take()) {
        if (peek().kind == Token::Kind::End) unexpected("the end of the template");
        open += (at("(") || at("{") ? 1 : 0) - (at(")") || at("}") ? 1 : 0);
      }
      scope_ = &bindings_.emplace_back(std::move(binding));
    });
    Node node = expression();
    scope_ = outer;
    return node;
  }

  Node expression(int least_precedence = -1) {
    limit_nesting(++depth_);
    Node left = single();
    for (auto level = precedence(peek()); level && *level >= least_precedence; level = precedence(peek())) {
      Node binary{.kind = Kind::Binary, .text = absl::AsciiStrToLower(take().text)};
      modifiers(binary);
      Node right = expression(*level + (*level == kPowerPrecedence ? 0 : 1));
      binary.keeps_names = accept("keep_metric_names");
      if (binary.text == "+" && left.kind == Kind::String && right.kind == Kind::String) {
        left.text += right.text;
        left.weight += right.weight;
      } else {
        left = above(above(std::move(binary), std::move(left)), std::move(right));
      }
    }
    --depth_;
    return left;
  }

  void modifiers(Node& binary) {
    binary.returns_bool = accept("bool");
    if (!at("on") && !at("ignoring")) return;
    binary.grouping = grouping("on");
    binary.joins = accept("group_left") || accept("group_right");
    if (!binary.joins) return;
    if (at("(") && at("*", 1) && at(")", 2)) {
      next_ += 3;
    } else if (at("(")) {
      label_list();
    }
    if (accept("prefix")) string();
  }

  Node single() {
    if (at("with") && at("(", 1)) return with_templates();
    if (accept("+")) return expression(kPowerPrecedence);
    if (accept("-")) {
      Node operand = expression(kPowerPrecedence);
      if (operand.kind == Kind::Number) return {.number = -operand.number};
      return above(above({.kind = Kind::Binary, .text = "-"}, {}), std::move(operand));
    }
    Node node = primary();
    if (!at("[") && !at("offset") && !at("@")) return node;
    Node rollup = above({.kind = Kind::Rollup}, std::move(node));
    if (accept("[")) {
      if (!at(":") && !at("]")) rollup.window = duration();
      rollup.is_subquery = accept(":");
      if (rollup.is_subquery && !at("]")) rollup.step = duration();
      expect("]");
    }
    if (accept("@")) rollup = above(std::move(rollup), anchor());
    if (accept("offset")) {
      const double sign = accept("-") ? -1 : 1;
      const Span size = duration();
      rollup.offset = {sign * size.millis, sign * size.steps};
    }
    if (rollup.args.size() == 1 && accept("@")) rollup = above(std::move(rollup), anchor());
    return rollup;
  }

  Node anchor() { return at("-") || at("+") ? single() : primary(); }

  Span duration() {
    const bool is_literal = peek().kind == Token::Kind::Number || peek().kind == Token::Kind::Duration;
    const Binding* binding = peek().kind == Token::Kind::Word ? bound(peek().text) : nullptr;
    if (!is_literal && binding == nullptr) unexpected("a duration");
    const Token& token = take();
    if (at("-") && peek().position == token.end && peek(1).kind == Token::Kind::Duration) {
      fail(ErrorCode::Unsupported, "precis does not read a duration with a negative part");
    }
    const Node value = is_literal ? literal(token) : expand(*binding);
    if (value.kind != Kind::Number && value.kind != Kind::Duration) refuse("a template is not a duration");
    const Span span = value.kind == Kind::Number ? Span{value.number * 1000} : value.span;
    const bool in_range = std::abs(span.millis) < 100.0 * kYear && span.steps < 1e6;
    if (!in_range) refuse("a duration must be under 100 years");
    return span;
  }

  static Node literal(const Token& token) {
    if (token.kind == Token::Kind::Number) return {.number = token.number};
    if (token.kind == Token::Kind::Duration) return {.kind = Kind::Duration, .span = token.span};
    return {.kind = Kind::String, .text = token.text, .weight = 1 + (token.text.size() / kBytesInWeight)};
  }

  Node primary() {
    if (at("(")) {
      Node group = with_arguments({.kind = Kind::Call, .text = "union"});
      if (group.args.size() != 1) return group;
      Node only = std::move(group.args[0]);
      if (only.kind == Kind::Binary && accept("keep_metric_names")) only.keeps_names = true;
      return only;
    }
    if (at("{")) return selector({.kind = Kind::Selector, .alternatives = {{}}});
    if (peek().kind == Token::Kind::Symbol || peek().kind == Token::Kind::End) unexpected("an expression");
    if (peek().kind != Token::Kind::Word) return literal(take());
    if (accept("inf")) return {.number = HUGE_VAL};
    if (accept("nan")) return {.number = std::nan("")};

    const std::string& name = take().text;
    const Binding* binding = bound(name);
    if (at("(") && binding != nullptr) return expand(*binding, with_arguments({}).args);
    const std::string lower = absl::AsciiStrToLower(name);
    if (is_aggregate(lower) && (at("(") || at("by") || at("without"))) return aggregate(lower);
    if (at("(")) {
      Node call = with_arguments({.kind = Kind::Call, .text = lower});
      call.keeps_names = accept("keep_metric_names");
      return call;
    }
    const bool is_template = binding != nullptr && binding->parameters.empty();
    Node named = is_template ? expand(*binding) : Node{.kind = Kind::Selector, .alternatives = {{name_matcher(name)}}};
    if (!is_template) named.weight += name.size() / kBytesInWeight;
    return at("{") ? selector(named) : std::move(named);
  }

  Node with_arguments(Node node) {
    list([&] {
      const std::size_t first = peek().position;
      Node argument = expression();
      if (scope_ == nullptr) argument.spelling = query_.substr(first, tokens_[next_ - 1].end - first);
      node = above(std::move(node), std::move(argument));
    });
    return node;
  }

  Node aggregate(const std::string& name) {
    Node node{.kind = Kind::Aggregate, .text = name};
    if (!at("(")) node.grouping = grouping("by");
    node = with_arguments(std::move(node));
    if (!node.grouping && (at("by") || at("without"))) node.grouping = grouping("by");
    node.has_limit = accept("limit");
    if (node.has_limit && take().kind != Token::Kind::Number) refuse("a limit must be a number");
    return node;
  }

  Grouping grouping(std::string_view keeping_word) {
    const bool keeps = at(keeping_word);
    take();
    return {keeps ? Grouping::Kind::Only : Grouping::Kind::Except, label_list()};
  }

  std::vector<std::string> label_list() {
    std::vector<std::string> names;
    const auto add = [&](const Node& node) {
      if (bare_name(node) == nullptr) refuse("a template is not a label's name");
      names.push_back(*bare_name(node));
    };
    list([&] {
      const bool quoted = peek().kind == Token::Kind::String;
      const std::string& name = quoted ? take().text : word("a label");
      const Binding* binding = quoted ? nullptr : bound(name);
      if (binding == nullptr || !binding->parameters.empty()) {
        names.push_back(name);
      } else if (const Node value = expand(*binding); value.kind == Kind::Call && value.text == "union") {
        std::ranges::for_each(value.args, add);
      } else {
        add(value);
      }
    });
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
    return names;
  }

  static Matcher name_matcher(const std::string& name) { return {.name = std::string(kMetricName), .value = name}; }

  // Adds the filters between braces to those of `base`.
  Node selector(const Node& base) {
    if (base.kind != Kind::Selector) refuse("only a selector takes filters");
    std::vector<Matchers> added(1);
    for (expect("{"); !accept("}");) {
      filter(added.back());
      if (accept("or")) {
        added.emplace_back();
      } else if (!at("}")) {
        expect(",");
      }
    }
    Node both{.kind = Kind::Selector};
    for (const Matchers& shared : base.alternatives) {
      for (const Matchers& own : added) {
        both.alternatives.emplace_back(shared).append_range(own);
        std::size_t weight = 1;
        for (const Matcher& one : both.alternatives.back())
          weight += 1 + ((one.name.size() + one.value.size()) / kBytesInWeight);
        both.weight += weight;
        spend(weight);
      }
    }
    return both;
  }

  void filter(Matchers& matchers) {
    const bool quoted = peek().kind == Token::Kind::String;
    const std::string& name = quoted ? take().text : word("a label");
    const auto* kind = std::ranges::find_if(kMatcherNames, [&](std::string_view symbol) { return at(symbol); });
    if (kind != kMatcherNames.end()) {
      take();
      matchers.push_back({name, static_cast<Matcher::Kind>(kind - kMatcherNames.begin()), string()});
    } else if (quoted) {
      matchers.push_back(name_matcher(name));
    } else if (const Binding* binding = bound(name)) {
      const Node filters = expand(*binding);
      if (filters.alternatives.size() != 1) refuse("a template is not one list of filters");
      matchers.append_range(filters.alternatives[0]);
    } else {
      unexpected("=, !=, =~ or !~");
    }
  }

  // Literals and templates, joined by +.
  std::string string() {
    std::string value;
    do {
      const Binding* binding = peek().kind == Token::Kind::Word ? bound(peek().text) : nullptr;
      if (peek().kind != Token::Kind::String && binding == nullptr) unexpected("a string");
      const Token& token = take();
      const Node part = binding != nullptr ? expand(*binding) : literal(token);
      if (part.kind != Kind::String) refuse("a template is not a string");
      value += part.text;
    } while (accept("+"));
    return value;
  }

  std::string_view query_;
  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  std::size_t depth_ = 0;
  std::size_t work_ = 0;
  std::deque<Binding> bindings_;
  const Binding* scope_ = nullptr;
};

}  // namespace

Millis Span::at(Millis step) const {
  constexpr double kLongest = 300.0 * kYear;
  return static_cast<Millis>(std::clamp(millis + (steps * static_cast<double>(step)), -kLongest, kLongest));
}

Result<Node> parse(std::string_view query) {
  return attempt([&] {
    if (query.size() > kQueryBytesLimit) fail(ErrorCode::TooLarge, "the query is longer than 256 KiB");
    return Parser(query).whole();
  });
}

}  // namespace precis::promql::metricsql
