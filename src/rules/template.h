#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/error.h"
#include "rules/sample.h"

namespace precis::rules {

// Where the rules run, as their alerts show it.
struct Site {
  promql::Labels external_labels{};
  std::string external_url{};
};

// A label or an annotation of an alert, in Go's text/template with Prometheus's functions.
class Template {
 public:
  struct Context {
    const Sample& sample;
    const Site& site;
    Time now;
    std::function<Samples(const std::string& query)> query;
  };

  // Fails on bad syntax, and on whatever precis does not support.
  explicit Template(std::string text);

  const std::string& text() const { return text_; }
  bool runs_queries() const;
  // Fails where Go does, as on a comparison of a float with an integer.
  std::string expand(const Context& context) const;

  bool operator==(const Template& other) const { return text_ == other.text_; }

  struct Syntax;

 private:
  std::string text_;
  std::shared_ptr<const Syntax> syntax_;
};

// The path and query of Prometheus's page that shows an expression as a table.
std::string table_link(std::string_view expression);

}  // namespace precis::rules
