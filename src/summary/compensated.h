#pragma once

#include <cmath>

namespace precis::summary {

// A Kahan-Neumaier sum: `plain` is what ordinary addition gives, and `correction` gathers what that lost.
struct Compensated {
  double plain = 0;
  double correction = 0;

  void add(double term) {
    const double next = plain + term;
    // Knuth's two-sum finds the rounding error without a branch on the larger operand.
    const double taken = next - plain;
    const double lost = (plain - (next - taken)) + (term - taken);
    correction = std::isfinite(lost) ? correction + lost : 0;
    plain = next;
  }

  double value() const { return plain + correction; }
};

}  // namespace precis::summary
