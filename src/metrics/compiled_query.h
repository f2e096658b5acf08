#pragma once

#include <memory>
#include <string>
#include <vector>

#include "metrics/profile.h"
#include "promql/parser.h"

namespace precis::metrics {

// What follows from a query's text and the upstream's dialect alone. It never changes or moves.
struct CompiledQuery {
  // Fails on a query that precis does not evaluate.
  CompiledQuery(std::string query, bool is_range, std::shared_ptr<const Profile> server,
                std::optional<promql::Setting> setting = std::nullopt);
  CompiledQuery(const CompiledQuery&) = delete;
  CompiledQuery& operator=(const CompiledQuery&) = delete;

  struct Selector {
    const promql::Expr* expr;
    std::string key;
    // The keys of wider selectors whose feeds could serve this one, widest first.
    std::vector<std::string> wider_keys{};
  };

  std::string text;
  std::shared_ptr<const Profile> profile;
  promql::Expr expr;
  std::string canonical;
  std::vector<Selector> selectors;  // In the order of the text.
  // By node id, the canonical text of each expression whose steps are worth keeping; empty for the others.
  std::vector<std::string> kept_keys;
  bool can_collide = false;

  std::size_t index_of(const promql::Expr& selector) const;
  bool is_in_subquery(const promql::Expr& node) const;
  std::size_t bytes() const;
};

// Fails on any other expression than an instant selector.
promql::Matchers parse_selector(const std::string& text, const promql::Dialect& dialect);

}  // namespace precis::metrics
