#include "sql/script.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>

namespace precis::sql {
namespace {

constexpr auto kNowhere = std::string_view::npos;

struct Token {
  enum class Kind : std::uint8_t { Space, Comment, Word, QuotedName, Other };
  Kind kind;
  std::string_view text;
  bool closed = true;

  bool is_code() const { return kind != Kind::Space && kind != Kind::Comment; }
};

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
  if (rest[0] == '\'') return take(Token::Kind::Other, end_of_quoted(rest, 0, false));
  if (absl::StartsWithIgnoreCase(rest, "e'")) return take(Token::Kind::Other, end_of_quoted(rest, 1, true));
  if (const std::size_t tag = rest[0] == '$' ? run_of(is_word_letter) : 0;
      tag > 0 && rest.substr(tag).starts_with('$')) {
    const std::size_t closing = rest.find(rest.substr(0, tag + 1), tag + 1);
    return take(Token::Kind::Other, closing == kNowhere ? closing : closing + tag + 1);
  }
  if (!is_word_letter(rest[0])) return take(Token::Kind::Other, 1);
  return take(Token::Kind::Word, run_of([](char letter) { return is_word_letter(letter) || letter == '$'; }));
}

void read_target(Statement& statement, std::string_view comment) {
  comment = absl::StripAsciiWhitespace(comment.starts_with("/*") ? absl::StripSuffix(comment, "*/").substr(2)
                                                                 : comment.substr(2));
  if (!absl::ConsumePrefix(&comment, "precis:")) return;
  if (statement.accuracy) fail(ErrorCode::InvalidArgument, "a statement has two accuracy targets");
  const Result<summary::AccuracyTarget> target = summary::parse_accuracy(comment);
  if (!target) fail(ErrorCode::InvalidArgument, "in the query's accuracy target: " + target.error().message);
  statement.accuracy = *target;
}

// The length of the spaces and comments that end this line, if nothing else is on it.
std::size_t trailing_comments(std::string_view text) {
  for (std::string_view rest = text;;) {
    if (rest.empty() || rest[0] == '\n') return text.size() - rest.size();
    if (take_token(rest).is_code()) return 0;
  }
}

class Words {
 public:
  explicit Words(std::string_view text) : rest_(text) {}

  // Takes all of them or none.
  bool take(std::initializer_list<std::string_view> keywords) {
    Words ahead = *this;
    for (const std::string_view keyword : keywords) {
      if (!absl::EqualsIgnoreCase(ahead.next().text, keyword)) return false;
    }
    *this = ahead;
    return true;
  }

  std::optional<std::string> name() {
    const Token token = next();
    if (token.kind == Token::Kind::Word) return std::string(token.text);
    if (token.kind != Token::Kind::QuotedName || !token.closed) return std::nullopt;
    return absl::StrReplaceAll(token.text.substr(1, token.text.size() - 2), {{"\"\"", "\""}});
  }

  bool at_end() const { return Words(*this).next().text.empty(); }
  std::string_view rest() const { return absl::StripAsciiWhitespace(rest_); }

 private:
  Token next() {
    while (!rest_.empty()) {
      if (const Token token = take_token(rest_); token.is_code()) return token;
    }
    return {Token::Kind::Other, ""};
  }

  std::string_view rest_;
};

}  // namespace

std::vector<Statement> split_statements(std::string_view script) {
  std::vector<Statement> statements;
  while (!script.empty()) {
    Statement statement;
    bool has_code = false;
    for (std::size_t left_at_end = 0; script.size() > left_at_end;) {
      const Token token = take_token(script);
      if (token.text == ";") {
        left_at_end = script.size() - trailing_comments(script);
        continue;
      }
      if (token.kind == Token::Kind::Comment) read_target(statement, token.text);
      has_code |= token.is_code() || !token.closed;
      statement.text += token.text;
    }
    absl::StripAsciiWhitespace(&statement.text);
    if (has_code) statements.push_back(std::move(statement));
  }
  return statements;
}

bool is_complete(std::string_view script) {
  bool complete = true;
  while (!script.empty()) {
    const Token token = take_token(script);
    if (token.is_code() || !token.closed) complete = token.text == ";";
  }
  return complete;
}

std::optional<OwnStatement> parse_own(std::string_view statement) {
  using Verb = OwnStatement::Verb;
  Words words(statement);
  OwnStatement own{Verb::ShowViews};
  std::string_view form = "SHOW MATERIALIZED VIEWS";
  own.replace = words.take({"create", "or", "replace", "materialized", "view"});
  if (own.replace || words.take({"create", "materialized", "view"})) {
    own.verb = Verb::CreateView;
    own.conditional = words.take({"if", "not", "exists"});
    form = "CREATE [OR REPLACE] MATERIALIZED VIEW [IF NOT EXISTS] name AS SELECT ...";
  } else if (words.take({"refresh"})) {
    own.verb = Verb::RefreshView;
    form = "REFRESH MATERIALIZED VIEW name";
  } else if (words.take({"drop", "materialized", "view"})) {
    own.verb = Verb::DropView;
    own.conditional = words.take({"if", "exists"});
    form = "DROP MATERIALIZED VIEW [IF EXISTS] name";
  } else if (words.take({"compact"})) {
    own.verb = Verb::Compact;
    form = "COMPACT table";
  } else if (!words.take({"show", "materialized", "views"})) {
    return std::nullopt;
  }
  bool well_formed = own.verb != Verb::RefreshView || words.take({"materialized", "view"});
  const std::optional<std::string> name = own.verb == Verb::ShowViews ? "" : words.name();
  well_formed &= name && (own.verb == Verb::CreateView ? words.take({"as"}) && !words.at_end() : words.at_end());
  if (!well_formed) fail(ErrorCode::InvalidArgument, "the statement's form is " + std::string(form));
  own.name = *name;
  own.query = words.rest();
  return own;
}

}  // namespace precis::sql
