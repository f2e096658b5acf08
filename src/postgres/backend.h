#pragma once

#include <atomic>
#include <map>
#include <string>

#include "postgres/commands.h"
#include "postgres/results.h"
#include "postgres/settings.h"
#include "postgres/witness.h"
#include "sql/session_pool.h"

namespace precis::postgres {

// Runs one client's statements, under its settings and in its transaction. A transaction only groups statements: it
// holds no snapshot, and all that it can undo is a setting.
class Backend {
 public:
  struct Client {
    std::map<std::string, std::string> startup;  // The parameters of its first message.
    std::int32_t process_id;
    Cancellation gone;
    std::atomic<bool>& interrupted;
    const Witness& witness;
  };

  Backend(sql::SessionPool& sessions, Client client);

  // Each of these takes SQL for the tables.
  void run(std::string_view statement, const Command& command, Rows& rows);
  Fields describe(std::string_view statement);
  std::map<std::size_t, std::string> parameter_types(std::string_view statement);

  void show(const std::string& name, Rows& rows) const;
  // For a command about settings or the transaction. Returns its tag.
  std::string run(const Command& command);

  // As ReadyForQuery says it: idle, in a transaction, or in one that has failed.
  char status() const { return marks_.empty() ? 'I' : failed_ ? 'E' : 'T'; }
  void note_error() { failed_ = !marks_.empty(); }
  void require_unfailed(const Command& command) const;
  const Settings& settings() const { return now_.shown; }
  void begin_request() { client_.interrupted = false; }

 private:
  struct State {
    Settings shown;
    Settings lasting;  // Without what SET LOCAL has done.
  };
  struct Mark {
    std::string savepoint;  // Empty for the start of the transaction.
    State state;
  };

  void use_session(std::string_view statement,
                   absl::FunctionRef<void(sql::Session&, const std::string&, const Cancellation&)> work);
  void set(const std::string& name, const std::string& value, bool local);
  void restore(State state);
  void publish_execution();
  std::vector<Mark>::iterator find_savepoint(const std::string& name);
  void add_mark(const std::string& savepoint);

  sql::SessionPool& sessions_;
  Client client_;
  std::string database_;
  Settings initial_;
  State now_;
  std::vector<Mark> marks_;
  bool failed_ = false;
  std::optional<sql::Execution> last_execution_;
};

}  // namespace precis::postgres
