#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

// Enough of SQL's lexical rules to tell code from strings and comments.
namespace precis::sql {

struct Token {
  // A run of digits is a word, and each other sign a token of its own.
  enum class Kind : std::uint8_t { Space, Comment, Word, QuotedName, Text, Parameter, Other };
  Kind kind;
  std::string_view text;
  bool closed = true;

  bool is_code() const { return kind != Kind::Space && kind != Kind::Comment; }
  bool is(std::string_view keyword) const;
  // Both without their quotes. The second is for a string with no prefix.
  std::optional<std::string> name() const;
  std::optional<std::string> plain_text() const;
};

// From a text that is not empty.
Token take_token(std::string_view& rest);

// Reads code, and passes over spaces and comments.
class Words {
 public:
  explicit Words(std::string_view text) : rest_(text) {}

  // At the end, its text is empty.
  Token next();
  Token peek() const { return Words(*this).next(); }
  // Takes all of them or none.
  bool take(std::initializer_list<std::string_view> keywords);

  bool at_end() const { return peek().text.empty(); }
  std::string_view rest() const { return rest_; }

 private:
  std::string_view rest_;
};

}  // namespace precis::sql
