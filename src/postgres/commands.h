#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace precis::postgres {

// What a statement asks of the connection itself. All else is SQL, for the tables.
struct Command {
  enum class Verb : std::uint8_t {
    Empty,
    Sql,
    Definition,  // SQL that changes views or segments, which no ROLLBACK could undo.
    Set,
    Show,
    Begin,
    SetTransaction,
    Commit,
    Rollback,
    Savepoint,
    Release,
    RollbackTo,
    Deallocate,
    Discard,
    Declare,
    Fetch,
    Close,
    Nothing,
  };

  Verb verb = Verb::Empty;
  std::string tag{};                   // What the client is told has completed.
  std::string name{};                  // Empty for ALL.
  std::optional<std::string> value{};  // Unset for a setting's default. What Show sets first. A cursor's query.
  bool local = false;                  // It lasts only as long as the transaction.
  std::optional<bool> read_only{};
  std::uint64_t rows = 0;

  bool gives_rows() const { return verb == Verb::Sql || verb == Verb::Show || verb == Verb::Fetch; }
};

Command parse_command(std::string_view statement);

}  // namespace precis::postgres
