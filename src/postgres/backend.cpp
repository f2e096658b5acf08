#include "postgres/backend.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <ranges>

#include "postgres/catalog.h"

namespace precis::postgres {
namespace {

using Verb = Command::Verb;

constexpr std::size_t kMostSavepoints = 1000;

const char* state_of(const Error& error) {
  // The first whose words DuckDB's message has.
  static constexpr auto kByWords = std::to_array<std::pair<std::string_view, const char*>>({
      {"Parser Error", state::kSyntax},
      {"not allowed over the network", state::kForbidden},
      {"Catalog Error: Table with name", "42P01"},
      {"Function with name", "42883"},
      {"No function matches", "42883"},
      {"Referenced column", "42703"},
      {"Conversion Error", state::kBadText},
      {"Out of Range Error", state::kOutOfRange},
      {"Invalid Input Error", "22000"},
      {"--sql-timeout", state::kCancelled},
  });
  const std::string_view first_line = std::string_view(error.message).substr(0, error.message.find('\n'));
  for (const auto& [words, code] : kByWords) {
    if (first_line.contains(words)) return code;
  }
  switch (error.code) {
    case ErrorCode::InvalidArgument: return state::kBadStatement;
    case ErrorCode::Unsupported: return state::kUnsupported;
    case ErrorCode::TooLarge: return state::kPastLimit;
    default: return state::kSystem;
  }
}

// Those of the first message, and those that its `options` gives as -c name=value or --name=value.
std::map<std::string, std::string> settings_in(const std::map<std::string, std::string>& startup) {
  static const RE2 option(R"(\s*(?:-c\s*|--)([\w.-]+)=((?:\\.|\S)*))");
  static const RE2 escape(R"(\\(.))");
  std::map<std::string, std::string> settings;
  for (const auto& [key, text] : startup) {
    if (key != "user" && key != "database" && key != "options") settings[absl::AsciiStrToLower(key)] = text;
    if (key != "options") continue;
    std::string_view rest = text;
    for (std::string name, value; RE2::Consume(&rest, option, &name, &value);) {
      RE2::GlobalReplace(&value, escape, "\\1");
      settings[absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"-", "_"}})] = value;
    }
    if (!absl::StripAsciiWhitespace(rest).empty()) {
      refuse(state::kSyntax, fmt::format("options must have the form -c name=value, not \"{}\"", rest));
    }
  }
  return settings;
}

}  // namespace

Backend::Backend(sql::SessionPool& sessions, Client client) : sessions_(sessions), client_(std::move(client)) {
  const std::string& user = client_.startup["user"];
  database_ = client_.startup.contains("database") ? client_.startup["database"] : user;
  now_.shown.record("session_authorization", user);
  now_.shown.record("timezone", sessions_.default_zone());
  now_.lasting = now_.shown;
  for (const auto& [name, value] : settings_in(client_.startup)) set(name, value, false);
  initial_ = now_.shown;
}

void Backend::use_session(std::string_view statement,
                          absl::FunctionRef<void(sql::Session&, const std::string&, const Cancellation&)> work) {
  const std::optional<Millis> timeout = settings().statement_timeout();
  const Instant deadline = timeout ? Clock::now() + clock_span(*timeout) : Instant::max();
  const Cancellation cancellation(
      [&] { return client_.interrupted || Clock::now() > deadline || !attempt([&] { client_.gone.check(); }); });
  const Result<void> done = attempt([&] {
    const std::string text =
        with_catalog(statement, {settings(), database_, client_.process_id, [&] { return sessions_.snapshot(); }});
    sessions_.use(settings().get("timezone"), [&](sql::Session& session) { work(session, text, cancellation); });
  });
  if (done) return;
  if (done.error().code != ErrorCode::Cancelled) refuse(state_of(done.error()), done.error().message);
  client_.gone.check();
  refuse(state::kCancelled, client_.interrupted ? "canceling statement due to user request"
                                                : "canceling statement due to statement timeout");
}

void Backend::run(std::string_view statement, const Command& command, Rows& rows) {
  if (command.verb == Verb::Definition && status() != 'I') {
    refuse(state::kInTransaction, command.tag + " cannot run inside a transaction block; turn autocommit on");
  }
  if (command.verb == Verb::Definition && settings().get("default_transaction_read_only") == "on") {
    refuse(state::kReadOnly, fmt::format("cannot execute {} in a read-only transaction", command.tag));
  }
  const auto tell = [&, began = Clock::now()](const sql::Execution* execution) {
    client_.witness(client_.startup["user"], statement, settings().mode(), execution, began);
  };
  try {
    use_session(statement, [&](sql::Session& session, const std::string& text, const Cancellation& cancellation) {
      session.run(text, settings().mode(), rows, {cancellation});
    });
  } catch (const Refusal&) {
    tell(nullptr);
    throw;
  }
  // A driver's own queries, which read no table, leave the account of the user's last one.
  if (!rows.execution || (!rows.execution->used_state && rows.execution->reason.empty())) return;
  tell(&*rows.execution);
  last_execution_ = *rows.execution;
  publish_execution();
}

void Backend::publish_execution() {
  if (!last_execution_) return;
  now_.shown.record("precis.execution", std::string(last_execution_->name()));
  now_.shown.record("precis.reason", last_execution_->reason);
  now_.shown.record("precis.accuracy", last_execution_->accuracy);
}

Fields Backend::describe(std::string_view statement) {
  Fields fields;
  use_session(statement, [&](sql::Session& session, const std::string& text, const Cancellation& cancellation) {
    fields = fields_of(session.describe(text, cancellation).columns);
  });
  return fields;
}

std::map<std::size_t, std::string> Backend::parameter_types(std::string_view statement) {
  std::map<std::size_t, std::string> types;
  use_session(statement, [&](sql::Session& session, const std::string& text, const Cancellation& cancellation) {
    // What is wrong with the statement shows once it has its values.
    types = attempt([&] { return session.describe(text, cancellation).parameters; }).value_or(types);
    cancellation.check();
  });
  return types;
}

void Backend::show(const std::string& name, Rows& rows) const {
  if (!name.empty()) {
    const Settings::Entry entry = settings().entry(name);
    rows.begin({{std::string(entry.name), "VARCHAR"}});
    return rows.row(std::array<sql::Cell, 1>{entry.value});
  }
  rows.begin({{"name", "VARCHAR"}, {"setting", "VARCHAR"}});
  for (const Settings::Entry& entry : settings().all()) rows.row(std::array<sql::Cell, 2>{entry.name, entry.value});
}

void Backend::set(const std::string& name, const std::string& value, bool local) {
  Settings changed = now_.shown;
  changed.set(name, value);
  if (name == "timezone") {
    const Result<void> known = attempt([&] {
      sessions_.use(changed.get(name), [&](sql::Session& session) { changed.record(name, session.zone()); });
    });
    if (!known) refuse(state::kBadSetting, fmt::format("there is no time zone \"{}\"", value));
  }
  if (local && marks_.empty()) return;
  if (!local) now_.lasting.record(name, changed.get(name));
  now_.shown = std::move(changed);
}

void Backend::add_mark(const std::string& savepoint) {
  if (marks_.size() > kMostSavepoints) {
    refuse(state::kPastLimit, fmt::format("a transaction has at most {} savepoints", kMostSavepoints));
  }
  marks_.push_back({savepoint, now_});
}

std::vector<Backend::Mark>::iterator Backend::find_savepoint(const std::string& name) {
  const auto found = std::ranges::find_last(marks_, name, &Mark::savepoint);
  if (found.empty()) refuse(state::kNoSavepoint, fmt::format("savepoint \"{}\" does not exist", name));
  return found.begin();
}

void Backend::restore(State state) {
  now_ = std::move(state);
  failed_ = false;
  publish_execution();
}

std::string Backend::run(const Command& command) {
  switch (command.verb) {
    case Verb::Set:
      if (command.name.empty()) {
        restore({initial_, initial_});
      } else {
        set(command.name, command.value.value_or(initial_.get(command.name)), command.local);
      }
      break;
    case Verb::Show:
      if (command.value) set(command.name, *command.value, command.local);
      break;
    case Verb::Discard:
      if (!marks_.empty()) refuse(state::kInTransaction, "DISCARD ALL cannot run inside a transaction block");
      last_execution_.reset();
      restore({initial_, initial_});
      break;
    case Verb::Begin:
      if (marks_.empty()) add_mark("");
      [[fallthrough]];
    case Verb::SetTransaction:
      if (!command.read_only) break;
      set(command.local ? "transaction_read_only" : "default_transaction_read_only", *command.read_only ? "on" : "off",
          command.local);
      break;
    case Verb::Commit:
    case Verb::Rollback: {
      const bool undone = !marks_.empty() && (failed_ || command.verb == Verb::Rollback);
      const Settings& kept = undone ? marks_.front().state.lasting : now_.lasting;
      restore({kept, kept});
      marks_.clear();
      return undone ? "ROLLBACK" : command.tag;
    }
    case Verb::Savepoint:
      if (marks_.empty()) refuse(state::kNoTransaction, "SAVEPOINT can only be used in transaction blocks");
      add_mark(command.name);
      break;
    case Verb::Release: marks_.erase(find_savepoint(command.name), marks_.end()); break;
    case Verb::RollbackTo:
      marks_.erase(find_savepoint(command.name) + 1, marks_.end());
      restore(marks_.back().state);
      break;
    default: break;
  }
  return command.tag;
}

void Backend::require_unfailed(const Command& command) const {
  if (!failed_ ||
      std::ranges::contains(std::array{Verb::Commit, Verb::Rollback, Verb::RollbackTo, Verb::Empty}, command.verb)) {
    return;
  }
  refuse(state::kFailedTransaction, "current transaction is aborted, commands ignored until end of transaction block");
}

}  // namespace precis::postgres
