#include "sql/tokens.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

namespace precis::sql {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool is_word_letter(char letter) {
  return absl::ascii_isalnum(static_cast<unsigned char>(letter)) || letter == '_' || letter < 0;
}

std::size_t end_of_quoted(std::string_view text, std::size_t opening, bool backslash_escapes) {
  for (std::size_t place = opening + 1; place < text.size(); ++place) {
    const bool doubled = place + 1 < text.size() && text[place + 1] == text[opening];
    if (text[place] == text[opening] && !doubled) return place + 1;
    if (text[place] == text[opening] || (backslash_escapes && text[place] == '\\')) ++place;
  }
  return kNowhere;
}

std::size_t end_of_comment(std::string_view text) {
  int depth = 0;
  for (std::size_t place = 0; place + 1 < text.size(); ++place) {
    const std::string_view pair = text.substr(place, 2);
    if (pair != "/*" && pair != "*/") continue;
    depth += pair == "/*" ? 1 : -1;
    if (++place; depth == 0) return place + 1;
  }
  return kNowhere;
}

}  // namespace

bool Token::is(std::string_view keyword) const { return absl::EqualsIgnoreCase(text, keyword); }

std::optional<std::string> Token::name() const {
  if (kind == Kind::Word) return std::string(text);
  if (kind != Kind::QuotedName || !closed) return std::nullopt;
  return absl::StrReplaceAll(text.substr(1, text.size() - 2), {{"\"\"", "\""}});
}

std::optional<std::string> Token::plain_text() const {
  if (kind != Kind::Text || !closed || text[0] != '\'') return std::nullopt;
  return absl::StrReplaceAll(text.substr(1, text.size() - 2), {{"''", "'"}});
}

Token take_token(std::string_view& rest) {
  const auto take = [&](Token::Kind kind, std::size_t length) {
    const Token token{kind, rest.substr(0, length), length != kNowhere};
    rest.remove_prefix(token.text.size());
    return token;
  };
  const auto run_of = [&](auto belongs) {
    return static_cast<std::size_t>(std::ranges::find_if_not(rest.substr(1), belongs) - rest.begin());
  };
  if (absl::ascii_isspace(static_cast<unsigned char>(rest[0]))) return take(Token::Kind::Space, 1);
  if (rest.starts_with("--")) return take(Token::Kind::Comment, std::min(rest.find_first_of("\r\n"), rest.size()));
  if (rest.starts_with("/*")) return take(Token::Kind::Comment, end_of_comment(rest));
  if (rest[0] == '"') return take(Token::Kind::QuotedName, end_of_quoted(rest, 0, false));
  if (rest[0] == '\'') return take(Token::Kind::Text, end_of_quoted(rest, 0, false));
  if (absl::StartsWithIgnoreCase(rest, "e'")) return take(Token::Kind::Text, end_of_quoted(rest, 1, true));
  if (rest[0] == '$' && run_of(absl::ascii_isdigit) > 1)
    return take(Token::Kind::Parameter, run_of(absl::ascii_isdigit));
  if (const std::size_t tag = rest[0] == '$' ? run_of(is_word_letter) : 0;
      tag > 0 && rest.substr(tag).starts_with('$')) {
    const std::size_t closing = rest.find(rest.substr(0, tag + 1), tag + 1);
    return take(Token::Kind::Text, closing == kNowhere ? closing : closing + tag + 1);
  }
  if (!is_word_letter(rest[0])) return take(Token::Kind::Other, 1);
  return take(Token::Kind::Word, run_of([](char letter) { return is_word_letter(letter) || letter == '$'; }));
}

Token Words::next() {
  while (!rest_.empty()) {
    if (const Token token = take_token(rest_); token.is_code()) return token;
  }
  return {Token::Kind::Other, rest_};
}

bool Words::take(std::initializer_list<std::string_view> keywords) {
  Words ahead = *this;
  if (!std::ranges::all_of(keywords, [&](std::string_view keyword) { return ahead.next().is(keyword); })) return false;
  *this = ahead;
  return true;
}

}  // namespace precis::sql
