#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "sql/execution.h"

namespace precis::postgres {

// One connection's run-time parameters. Their names are in lower case.
class Settings {
 public:
  struct Entry {
    std::string_view name;  // As Postgres spells it.
    std::string value;
    bool reported;  // The client is told of each change.
  };

  Settings();

  static bool knows(const std::string& name);
  // Each refuses an unknown name. `set` also refuses a value that precis could not honour.
  Entry entry(const std::string& name) const;
  const std::string& get(const std::string& name) const;
  void set(const std::string& name, const std::string& value);
  // For those that a client cannot set.
  void record(const std::string& name, std::string value) { values_.at(name) = std::move(value); }

  std::vector<Entry> all() const;
  sql::Mode mode() const;
  std::optional<Millis> statement_timeout() const;

 private:
  std::map<std::string, std::string> values_;
};

// Each statement sees the newest snapshot, which is READ COMMITTED. Refuses a level that promises more.
void require_isolation(const std::string& level);

}  // namespace precis::postgres
