#include "postgres/commands.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "postgres/settings.h"
#include "postgres/wire.h"
#include "sql/script.h"
#include "sql/tokens.h"

namespace precis::postgres {
namespace {

using sql::Token;
using sql::Words;
using Verb = Command::Verb;

[[noreturn]] void refuse_at(const Token& token) {
  refuse(state::kSyntax, token.text.empty() ? "syntax error at end of input"
                                            : fmt::format("syntax error at or near \"{}\"", token.text));
}

bool take_any(Words& words, std::initializer_list<std::string_view> keywords) {
  return std::ranges::any_of(keywords, [&](std::string_view keyword) { return words.take({keyword}); });
}

std::string take_identifier(Words& words) {
  const Token token = words.next();
  if (token.name().value_or("").empty()) refuse_at(token);
  return token.kind == Token::Kind::Word ? absl::AsciiStrToLower(token.text) : *token.name();
}

std::string take_identifier_or_all(Words& words) { return words.take({"all"}) ? "" : take_identifier(words); }

std::string take_setting_name(Words& words) {
  if (words.take({"time", "zone"})) return "timezone";
  if (words.take({"transaction", "isolation", "level"})) return "transaction_isolation";
  if (words.take({"session", "authorization"})) return "session_authorization";
  if (words.take({"names"})) return "client_encoding";
  if (words.take({"schema"})) return "search_path";
  std::string name = take_identifier_or_all(words);
  while (words.take({"."})) name += '.' + take_identifier(words);
  return absl::AsciiStrToLower(name);
}

void take_transaction_modes(Words& words, Command& command) {
  for (;; words.take({","})) {
    if (words.take({"isolation", "level"})) {
      std::string level = take_identifier(words);
      if (level != "serializable") level += ' ' + take_identifier(words);
      require_isolation(level);
    } else if (words.take({"read", "only"})) {
      command.read_only = true;
    } else if (words.take({"read", "write"})) {
      command.read_only = false;
    } else if (!words.take({"deferrable"}) && !words.take({"not", "deferrable"})) {
      return;
    }
  }
}

Command take_set(Words& words) {
  Command command{Verb::SetTransaction, "SET"};
  const bool for_session = words.take({"session", "characteristics", "as", "transaction"});
  if (for_session || words.take({"transaction"})) {
    command.local = !for_session;
    take_transaction_modes(words, command);
    return command;
  }
  command.verb = Verb::Set;
  command.local = words.take({"local"});
  words.take({"session"});
  command.name = take_setting_name(words);
  if (command.name.empty()) refuse_at(words.peek());
  take_any(words, {"=", "to"});
  if (words.take({"default"}) || (command.name == "timezone" && words.take({"local"}))) return command;
  if (words.at_end()) refuse_at(words.peek());
  for (command.value = ""; !words.at_end();) {
    const Token token = words.next();
    *command.value +=
        token.is(",") ? ", " : token.plain_text().value_or(token.name().value_or(std::string(token.text)));
  }
  return command;
}

Command take_declare(Words& words) {
  Command command{Verb::Declare, "DECLARE CURSOR", take_identifier(words)};
  take_any(words, {"insensitive", "asensitive"});
  words.take({"no", "scroll"});
  if (take_any(words, {"binary", "scroll"})) refuse(state::kUnsupported, "a cursor cannot be BINARY or SCROLL");
  if (!words.take({"cursor"})) refuse_at(words.peek());
  command.local = !words.take({"with", "hold"});
  words.take({"without", "hold"});
  if (!words.take({"for"}) || words.peek().is("declare") || parse_command(words.rest()).verb != Verb::Sql) {
    refuse_at(words.peek());
  }
  command.value = absl::StripAsciiWhitespace(std::exchange(words, Words("")).rest());
  return command;
}

Command take_fetch(Words& words) {
  Command command{.verb = Verb::Fetch, .tag = "FETCH", .rows = 1};
  if (take_any(words, {"prior", "first", "last", "absolute", "relative", "backward", "-"})) {
    refuse(state::kUnsupported, "a cursor can only go forward");
  }
  take_any(words, {"next", "forward"});
  if (std::uint64_t count = 0; absl::SimpleAtoi(words.peek().text, &count)) {
    command.rows = count;
    words.next();
  } else if (words.take({"all"})) {
    command.rows = std::numeric_limits<std::uint64_t>::max();
  }
  take_any(words, {"from", "in"});
  command.name = take_identifier(words);
  return command;
}

std::optional<Command> take_transaction_command(Words& words) {
  const auto take_opening = [&](std::initializer_list<std::string_view> keywords) {
    if (!take_any(words, keywords)) return false;
    take_any(words, {"work", "transaction"});
    return true;
  };
  if (const bool starts = words.take({"start", "transaction"}); starts || take_opening({"begin"})) {
    Command command{.verb = Verb::Begin, .tag = starts ? "START TRANSACTION" : "BEGIN", .local = true};
    take_transaction_modes(words, command);
    return command;
  }
  if (take_opening({"commit", "end"})) return Command{Verb::Commit, "COMMIT"};
  if (take_opening({"rollback", "abort"})) {
    if (!words.take({"to"})) return Command{Verb::Rollback, "ROLLBACK"};
    words.take({"savepoint"});
    return Command{Verb::RollbackTo, "ROLLBACK", take_identifier(words)};
  }
  if (words.take({"savepoint"})) return Command{Verb::Savepoint, "SAVEPOINT", take_identifier(words)};
  if (!words.take({"release"})) return std::nullopt;
  words.take({"savepoint"});
  return Command{Verb::Release, "RELEASE", take_identifier(words)};
}

// Some drivers set and show a setting in one, by a query of nothing but this call.
std::optional<Command> take_set_config(Words& words) {
  Words ahead = words;
  if (!ahead.take({"select", "set_config", "("}) && !ahead.take({"select", "pg_catalog", ".", "set_config", "("})) {
    return std::nullopt;
  }
  Command command{Verb::Show, "SELECT 1", absl::AsciiStrToLower(ahead.next().plain_text().value_or(""))};
  if (ahead.take({","})) command.value = ahead.next().plain_text();
  command.local = ahead.take({",", "true", ")"});
  if (command.name.empty() || !command.value || !(command.local || ahead.take({",", "false", ")"}))) {
    refuse(state::kUnsupported, "set_config takes only constants; use SET");
  }
  words = ahead;
  return command;
}

std::optional<Command> take_command(Words& words) {
  if (words.at_end()) return Command{};
  if (words.peek().is("select")) return take_set_config(words);
  if (words.take({"set"})) return take_set(words);
  if (words.take({"reset"})) return Command{Verb::Set, "RESET", take_setting_name(words)};
  if (words.take({"declare"})) return take_declare(words);
  if (words.take({"fetch"})) return take_fetch(words);
  if (words.take({"close"})) return Command{Verb::Close, "CLOSE CURSOR", take_identifier_or_all(words)};
  if (words.take({"discard", "all"})) return Command{Verb::Discard, "DISCARD ALL"};
  if (words.take({"unlisten", "*"})) return Command{Verb::Nothing, "UNLISTEN"};
  if (words.take({"discard"}))
    return Command{Verb::Nothing, "DISCARD " + absl::AsciiStrToUpper(take_identifier(words))};
  if (words.take({"deallocate"})) {
    words.take({"prepare"});
    const std::string name = take_identifier_or_all(words);
    return Command{Verb::Deallocate, name.empty() ? "DEALLOCATE ALL" : "DEALLOCATE", name};
  }
  if (!words.take({"show"})) return take_transaction_command(words);
  // DuckDB has SHOW TABLES, and SHOW with a table or a query.
  if (!words.peek().name()) return std::nullopt;
  const std::string name = take_setting_name(words);
  const bool is_own = words.at_end() && (name.empty() || Settings::knows(name));
  return is_own ? std::optional(Command{Verb::Show, "SHOW", name}) : std::nullopt;
}

const char* tag_of(sql::OwnStatement::Verb verb) {
  using Own = sql::OwnStatement::Verb;
  switch (verb) {
    case Own::CreateView: return "CREATE MATERIALIZED VIEW";
    case Own::RefreshView: return "REFRESH MATERIALIZED VIEW";
    case Own::DropView: return "DROP MATERIALIZED VIEW";
    case Own::Compact: return "COMPACT";
    case Own::ShowViews: break;
  }
  return nullptr;
}

}  // namespace

Command parse_command(std::string_view statement) {
  Words words(statement);
  if (std::optional<Command> command = take_command(words)) {
    if (!words.at_end()) refuse_at(words.peek());
    return *std::move(command);
  }
  const Result<std::optional<sql::OwnStatement>> own = attempt([&] { return sql::parse_own(statement); });
  if (!own) refuse(state::kSyntax, own.error().message);
  const char* const tag = *own ? tag_of((*own)->verb) : nullptr;
  return tag ? Command{Verb::Definition, tag} : Command{Verb::Sql, "SELECT"};
}

}  // namespace precis::postgres
