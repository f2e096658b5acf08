#include "sql/script.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "sql/tokens.h"

namespace precis::sql {
namespace {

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

// It may be qualified, as DuckDB's own statements allow.
std::optional<std::string> take_name(Words& words) {
  std::optional<std::string> name = words.next().name();
  for (const std::string_view qualifier : {"memory", "main"}) {
    if (name && absl::EqualsIgnoreCase(*name, qualifier) && words.take({"."})) name = words.next().name();
  }
  if (name && words.take({"."}))
    fail(ErrorCode::InvalidArgument, "there is no schema " + *name + "; precis has only main");
  return name;
}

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
  const std::optional<std::string> name = own.verb == Verb::ShowViews ? "" : take_name(words);
  well_formed &= name && (own.verb == Verb::CreateView ? words.take({"as"}) && !words.at_end() : words.at_end());
  if (!well_formed) fail(ErrorCode::InvalidArgument, "the statement's form is " + std::string(form));
  own.name = *name;
  own.query = absl::StripAsciiWhitespace(words.rest());
  return own;
}

}  // namespace precis::sql
