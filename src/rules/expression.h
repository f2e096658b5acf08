#pragma once

#include <optional>
#include <string>
#include <vector>

#include "promql/matcher.h"
#include "rules/ends.h"

namespace precis::rules {

// The PromQL of a rule, or of a template's `query`.
class Expression {
 public:
  // Fails on one that gives neither an instant vector nor a scalar, or whose accuracy target is wrong.
  explicit Expression(std::string text);

  const std::string& text() const { return text_; }
  // Why precis's parser cannot vouch for it. The upstream may still take it.
  const std::optional<Error>& doubt() const { return doubt_; }
  // Such as vector(0.999), of which one answer does for all time.
  bool is_constant() const { return is_constant_; }
  bool may_read(const promql::Labels& series) const;

  // Exact unless the text asks otherwise, and from reads that began at `not_before` or later.
  metrics::QueryRequest request(Time time, Instant not_before) const;

  bool operator==(const Expression& other) const { return text_ == other.text_; }

 private:
  std::string text_;
  std::optional<summary::AccuracyTarget> accuracy_;
  std::optional<Error> doubt_;
  bool is_constant_ = false;
  std::vector<promql::Matchers> selectors_;
};

enum class Histograms : std::uint8_t { Refuse, AsNaN };

// Fails on a reply that may be partial, or that is neither a vector nor a scalar.
Samples samples_of(const Reply& reply, Time time, Histograms histograms);

}  // namespace precis::rules
