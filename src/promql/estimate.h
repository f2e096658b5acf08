#pragma once

#include "promql/matrix.h"
#include "summary/sizing.h"

// Aggregates over series, from a sketch of each step. Each fails where the data breaks the sketch's bound.
namespace precis::promql {

Matrix estimate_quantile(const summary::Sized& sketch, const Grouping& grouping, double rank, const Matrix& input);
// count by `outer` of count by `inner`.
Matrix estimate_distinct(const summary::Sized& sketch, const Grouping& outer, const Grouping& inner,
                         const Matrix& input);
// A sum or a count.
Matrix estimate_totals(const summary::Sized& sketch, const Aggregate& totals, const Matrix& input);
// topk of a sum or a count, or with none, of the series themselves.
Matrix estimate_heaviest(const summary::Sized& sketch, double how_many, const Aggregate* totals, const Matrix& input);

// Fails if the sketch was sized for fewer results than this.
void require_sized_for(const summary::Sized& sketch, std::size_t series);

}  // namespace precis::promql
