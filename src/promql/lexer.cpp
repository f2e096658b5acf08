#include "promql/lexer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"

namespace precis::promql {
namespace {

bool is_word_letter(char letter) { return letter == '_' || absl::ascii_isalnum(letter); }

// UTF-8 with neither NUL nor the replacement character, which Prometheus takes for a decoding error.
bool is_clean_text(std::string_view text) {
  static const RE2 clean(R"([\x01-\x{D7FF}\x{E000}-\x{FFFC}\x{FFFE}-\x{10FFFF}]*)");
  return RE2::FullMatch(text, clean);
}

template <class Number, class... Format>
std::optional<double> read_whole(std::string_view digits, Format... format) {
  Number value{};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, format...);
  return error == std::errc{} && end == digits.end() ? std::optional(static_cast<double>(value)) : std::nullopt;
}

// As Go reads it: a whole number with a leading zero is octal if it can be.
std::optional<double> read_number(std::string text, const Dialect& dialect) {
  if (text.contains('_')) {
    static const RE2 misplaced(R"((^|\D)_|_(\D|$))");
    if (!dialect.durations_are_numbers || RE2::PartialMatch(text, misplaced)) return std::nullopt;
    std::erase(text, '_');
  }
  if (text.starts_with("0x") || text.starts_with("0X")) return read_whole<std::int64_t>(text.substr(2), 16);
  const auto octal = text.starts_with('0') ? read_whole<std::int64_t>(text, 8) : std::nullopt;
  return octal ? octal : read_whole<double>(text);
}

class Lexer {
 public:
  Lexer(std::string_view query, const Dialect& dialect) : query_(query), dialect_(dialect) {}

  Token next() {
    skip_blanks();
    start_ = at_;
    if (at_ == query_.size()) return token(Token::Kind::End);
    const char first = peek();
    if (absl::ascii_isdigit(first) || (first == '.' && absl::ascii_isdigit(peek(1)))) return number();
    if (first == '"' || first == '\'' || first == '`') return string();
    // Inside brackets a colon parts range and step; outside it belongs to a metric's name.
    const auto in_word = [&](char letter) { return is_word_letter(letter) || (letter == ':' && !in_brackets_); };
    if (!in_word(first)) return symbol();
    while (in_word(peek())) ++at_;
    return token(Token::Kind::Word);
  }

  std::vector<std::string_view> comments;

 private:
  char peek(std::size_t ahead = 0) const { return at_ + ahead < query_.size() ? query_[at_ + ahead] : '\0'; }
  Token token(Token::Kind kind) const { return {kind, start_, std::string(query_.substr(start_, at_ - start_))}; }
  [[noreturn]] void refuse(std::string_view cause) const { syntax_error(query_, start_, cause); }

  void skip_blanks() {
    for (;;) {
      at_ = std::min(query_.find_first_not_of(" \t\r\n", at_), query_.size());
      if (peek() != '#' || in_brackets_) return;
      const std::size_t begin = at_ + 1;
      at_ = std::min(query_.find_first_of("\r\n", at_), query_.size());
      comments.push_back(query_.substr(begin, at_ - begin));
    }
  }

  Token number() {
    const bool hexadecimal = absl::ascii_tolower(peek(1)) == 'x';
    const auto signs_exponent = [&] {
      return (peek() == '+' || peek() == '-') && absl::ascii_tolower(query_[at_ - 1]) == 'e' && !hexadecimal;
    };
    while (is_word_letter(peek()) || peek() == '.' || signs_exponent()) ++at_;
    Token read = token(Token::Kind::Number);
    if (const auto value = read_number(read.text, dialect_)) {
      read.number = *value;
    } else if (const auto span = parse_duration(read.text)) {
      read.kind = Token::Kind::Duration;
      read.number = seconds(*span);
    } else {
      refuse(fmt::format("'{}' is neither a number nor a duration", read.text));
    }
    return read;
  }

  Token string() {
    const char quote = query_[at_++];
    std::string value;
    for (; peek() != quote; ++at_) {
      if (at_ == query_.size() || (peek() == '\n' && quote != '`')) refuse("a string is not closed");
      if (peek() == '\\' && quote != '`') {
        value += escape(quote);
      } else {
        value += peek();
      }
    }
    ++at_;
    if (!is_clean_text(value) || (quote == '`' && value.contains('\r'))) refuse("a string is not plain UTF-8 text");
    return {Token::Kind::String, start_, value};
  }

  // Leaves the last letter of the escape unread. Go's escapes are C's, but each has one length.
  std::string escape(char quote) {
    const char kind = peek(1);
    std::size_t length = 0;
    if (kind == quote || std::string_view("abfnrtv\\").contains(kind)) length = 2;
    if (kind == 'x' || (absl::ascii_isdigit(kind) && std::ranges::all_of(query_.substr(at_ + 1, 3), [](char digit) {
                          return digit >= '0' && digit <= '7';
                        }))) {
      length = 4;
    }
    if (kind == 'u') length = 6;
    if (kind == 'U') length = 10;
    std::string value;
    if (length == 0 || at_ + length > query_.size() || !absl::CUnescape(query_.substr(at_, length), &value) ||
        (length == 4 && value.size() != 1)) {
      refuse("a string has an invalid escape");
    }
    at_ += length - 1;
    return value;
  }

  Token symbol() {
    const std::string_view pair = query_.substr(at_, 2);
    const bool is_pair = pair == "==" || pair == "!=" || pair == "<=" || pair == ">=" || pair == "=~" || pair == "!~";
    if (!is_pair && !std::string_view("+-*/%^<>=(){}[],:@").contains(peek())) refuse("unexpected character");
    if (peek() == '[' || peek() == ']') in_brackets_ = peek() == '[';
    at_ += is_pair ? 2 : 1;
    return token(Token::Kind::Symbol);
  }

  std::string_view query_;
  const Dialect& dialect_;
  std::size_t start_ = 0;
  std::size_t at_ = 0;
  bool in_brackets_ = false;
};

}  // namespace

std::vector<Token> tokenize(std::string_view query, const Dialect& dialect) {
  Lexer lexer(query, dialect);
  std::vector<Token> tokens{lexer.next()};
  while (tokens.back().kind != Token::Kind::End) tokens.push_back(lexer.next());
  return tokens;
}

std::vector<std::string_view> comments_in(std::string_view query) {
  const Dialect dialect = lenient_dialect();
  Lexer lexer(query, dialect);
  while (attempt([&] { return lexer.next().kind; }).value_or(Token::Kind::End) != Token::Kind::End) {
  }
  return std::move(lexer.comments);
}

std::string locate(std::string_view query, std::size_t position) {
  const std::string_view before = query.substr(0, position);
  return fmt::format("{}:{}", std::ranges::count(before, '\n') + 1, position - before.rfind('\n'));
}

void syntax_error(std::string_view query, std::size_t position, std::string_view cause) {
  fail(ErrorCode::InvalidArgument, fmt::format("parse error at {}: {}", locate(query, position), cause));
}

}  // namespace precis::promql
