#pragma once

#include "importer/document.h"
#include "importer/harvest.h"

namespace precis::importer {

// Values that hold in one place only: Grafana's own variables, and those that a panel or a row is repeated for.
using Bindings = std::map<std::string, std::string, std::less<>>;

// A dashboard's variables. Each has the value from the options, or else the saved one, or else the upstream's first.
class Variables {
 public:
  Variables(Node list, Bindings of_dashboard, const Options& options, Harvest& harvest);

  // As Grafana's data source for Prometheus writes them into a query. A name that is no variable stays as it is.
  std::string expand(std::string_view text, const Bindings& bindings);
  // Empty if there is no such variable.
  std::vector<std::string> selected(const std::string& name);
  // The kind of data source that a text such as ${source} stands for, if it is known.
  std::string source_type(std::string_view reference) const;

 private:
  struct Value {
    std::vector<std::string> choices{};
    std::optional<std::string> pattern{};  // What stands for "All", in place of the choices.
  };

  const Value* value_of(const std::string& name);
  Value choose(const std::string& name, Node declared);
  std::vector<std::string> choices_of(Node declared);
  std::optional<std::string> written(const std::string& name, const std::string& format, const Bindings& bindings);

  std::map<std::string, Node> declared_;
  Bindings of_dashboard_;
  const Options& options_;
  Harvest& harvest_;
  std::map<std::string, Value> values_;
  int depth_ = 0;
  std::size_t expansions_ = 0;
};

}  // namespace precis::importer
