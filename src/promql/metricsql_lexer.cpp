#include "promql/metricsql_lexer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <re2/re2.h>

#include <charconv>
#include <cmath>

#include "promql/lexer.h"

namespace precis::promql::metricsql {
namespace {

class Lexer {
 public:
  explicit Lexer(std::string_view query) : query_(query), rest_(query) {}

  Token next() {
    static const RE2 blanks(R"((?:[\s\v]|#[^\n]*)*)", RE2::Latin1);
    RE2::Consume(&rest_, blanks);
    Token token{.position = position()};
    if (!rest_.empty() && !read_duration(token) && !read_number(token) && !read_string(token) && !read_word(token)) {
      read_symbol(token);
    }
    token.end = position();
    if (token.kind != Token::Kind::Word && token.kind != Token::Kind::String) {
      token.text = query_.substr(token.position, token.end - token.position);
    }
    return token;
  }

 private:
  std::size_t position() const { return query_.size() - rest_.size(); }
  [[noreturn]] void refuse(std::string_view cause) const { syntax_error(query_, position(), cause); }
  static bool goes_on(std::string_view rest) { return !rest.empty() && absl::ascii_isalpha(rest.front()); }

  // A capital M is a million, and not a minute.
  bool read_duration(Token& token) {
    static const RE2 variable(R"(\$__(?:rate_)?interval)");
    static const RE2 part(R"((\d+(?:\.\d+)?)((?i:ms|[shdwyi])|m))");
    Span span;
    std::string_view rest = rest_;
    if (RE2::Consume(&rest, variable)) span.steps = 1;
    double count = 0;
    for (std::string unit; RE2::Consume(&rest, part, &count, &unit);) {
      absl::AsciiStrToLower(&unit);
      const std::optional<Millis> length = parse_duration("1" + unit);
      (length ? span.millis : span.steps) += count * static_cast<double>(length.value_or(1));
    }
    if (rest.size() == rest_.size() || goes_on(rest)) return false;
    rest_ = rest;
    token.kind = Token::Kind::Duration;
    token.span = span;
    return true;
  }

  bool read_number(Token& token) {
    static const RE2 based(R"((?i)0(?:([xob])([\da-f_]+)|([0-7]+)\b))");
    static const RE2 decimal(R"((?i)((?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:e[+-]?\d+)?)(?:([kmgt])(i?)b?)?)");
    std::string digits;
    std::string letter;
    std::string other;
    if (std::string_view rest = rest_; RE2::Consume(&rest, based, &letter, &digits, &other) && !rest.starts_with('.')) {
      rest_ = rest;
      std::erase(digits += other, '_');
      absl::AsciiStrToLower(&letter);
      const int base = letter == "x" ? 16 : (letter == "b" ? 2 : 8);
      std::int64_t whole = 0;
      const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), whole, base);
      if (error != std::errc{} || end != digits.data() + digits.size()) refuse("a number is malformed");
      token.number = static_cast<double>(whole);
    } else if (RE2::Consume(&rest_, decimal, &digits, &letter, &other)) {
      std::erase(digits, '_');
      if (!absl::SimpleAtod(digits, &token.number)) refuse("a number is malformed");
      const auto power = letter.empty() ? 0 : std::string_view("kmgt").find(absl::ascii_tolower(letter[0])) + 1;
      token.number *= std::pow(other.empty() ? 1000.0 : 1024.0, static_cast<double>(power));
    } else {
      return false;
    }
    token.kind = Token::Kind::Number;
    return true;
  }

  bool read_string(Token& token) {
    static const RE2 quoted(R"re((?s)"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|`([^`]*)`)re", RE2::Latin1);
    if (!std::string_view("\"'`").contains(rest_.front())) return false;
    std::string in_double;
    std::string in_single;
    if (!RE2::Consume(&rest_, quoted, &in_double, &in_single, &token.text)) refuse("a string is not closed");
    if (token.text.empty()) token.text = unescape(in_double + in_single);
    token.kind = Token::Kind::String;
    return true;
  }

  // C reads on after \x where Go stops at two digits, so each escape is decoded alone.
  std::string unescape(std::string_view text) const {
    static const RE2 escape(
        R"((\\(?:[abfnrtv\\'"]|[0-3][0-7]{2}|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8})))");
    std::string value;
    while (!text.empty()) {
      const std::size_t plain = std::min(text.find('\\'), text.size());
      value += text.substr(0, plain);
      text.remove_prefix(plain);
      if (text.empty()) break;
      std::string_view code;
      std::string decoded;
      if (!RE2::Consume(&text, escape, &code) || !absl::CUnescape(code, &decoded))
        refuse("a string has an invalid escape");
      value += decoded;
    }
    return value;
  }

  bool read_word(Token& token) {
    static const RE2 first(R"([\pL_:\\])");
    static const RE2 plain(R"(([\pL\d_.:]+))");
    static const RE2 plain_in_brackets(R"(([\pL\d_.]+))");
    static const RE2 coded(R"((\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4})))");
    static const RE2 escaped(R"(\\(.))");
    if (std::string_view rest = rest_; !RE2::Consume(&rest, first) || (in_brackets_ && rest_.front() == ':'))
      return false;
    for (std::string_view part;;) {
      if (RE2::Consume(&rest_, coded, &part)) {
        token.text += unescape(part);
      } else if (RE2::Consume(&rest_, in_brackets_ ? plain_in_brackets : plain, &part) ||
                 RE2::Consume(&rest_, escaped, &part)) {
        token.text += part;
      } else {
        break;
      }
    }
    token.kind = Token::Kind::Word;
    return !token.text.empty();
  }

  void read_symbol(Token& token) {
    static const RE2 symbol(R"([=!<>]=|[=!]~|[-+*/%^<>=(){}\[\],:@])");
    const char first = rest_.front();
    if (!RE2::Consume(&rest_, symbol)) refuse("unexpected character");
    if (first == '[' || first == ']') in_brackets_ = first == '[';
    token.kind = Token::Kind::Symbol;
  }

  std::string_view query_;
  std::string_view rest_;
  bool in_brackets_ = false;
};

}  // namespace

std::vector<Token> tokenize(std::string_view query) {
  Lexer lexer(query);
  std::vector<Token> tokens{lexer.next()};
  while (tokens.back().kind != Token::Kind::End) tokens.push_back(lexer.next());
  return tokens;
}

}  // namespace precis::promql::metricsql
