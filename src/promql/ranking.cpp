#include "promql/ranking.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>

#include "base/parallel.h"
#include "promql/groups.h"

namespace precis::promql {
namespace {

// So many steps of a row lie in one line of the processor's cache, and are fetched together.
constexpr std::size_t kStripe = 8;

struct Entrant {
  Value value;
  std::size_t row;
};

// Best first, and NaN last either way.
bool outranks(Aggregator op, double left, double right) {
  if (std::isnan(left) || std::isnan(right)) return !std::isnan(left);
  return op == Aggregator::Topk ? left > right : left < right;
}

// The best of the entrants, in order. Rows of one `likeness` can stand in for each other.
std::span<const Entrant> best_of(Aggregator op, double places, std::span<Entrant> entrants,
                                 std::span<const std::size_t> likeness) {
  if (places < 1) return {};
  const std::span winners = entrants.first(std::min(static_cast<std::size_t>(places), entrants.size()));
  const std::span losers = entrants.subspan(winners.size());
  std::ranges::partial_sort(entrants, winners.end(), [&](const Entrant& left, const Entrant& right) {
    return outranks(op, left.value.value, right.value.value);
  });
  if (losers.empty()) return winners;
  Value last = winners.back().value;
  for (const Entrant& winner : winners) {
    if (too_close_to_call(winner.value, last)) last.slack = std::max(last.slack, winner.value.slack);
  }
  const auto ties = [&](const Entrant& one) {
    return distance(last.value, one.value.value) == 0 || too_close_to_call(last, one.value);
  };
  const auto stands_in = [&](const Entrant& one) {
    return likeness[one.row] == likeness[winners.back().row] && one.value.slack == 0;
  };
  if (std::ranges::any_of(losers, ties) && !std::ranges::all_of(entrants | std::views::filter(ties), stands_in)) {
    undecided("a tie in a ranking");
  }
  return winners;
}

std::vector<std::size_t> likeness_of(const Matrix& input, const std::optional<Grouping>& seen) {
  std::vector<std::size_t> likeness(input.rows());
  std::ranges::iota(likeness, 0);
  if (!seen) return likeness;
  Groups alike(*seen);
  for (std::size_t row = 0; row < input.rows(); ++row) likeness[row] = alike.find_or_add(input.labels[row]);
  return likeness;
}

// Only the values of the rows that win at each step. A single step keeps their order.
Matrix pick_winners(const Matrix& input, const std::vector<std::vector<std::size_t>>& winners) {
  if (input.steps() == 1) return input.pick(winners.front());
  constexpr std::size_t kNeverWins = std::numeric_limits<std::size_t>::max();
  std::vector<std::size_t> place_of(input.rows(), kNeverWins);
  for (const std::size_t row : winners | std::views::join) place_of[row] = 0;
  std::vector<Labels> labels;
  for (std::size_t row = 0; row < input.rows(); ++row) {
    if (place_of[row] == kNeverWins) continue;
    place_of[row] = labels.size();
    labels.push_back(input.labels[row]);
  }
  Matrix result(std::move(labels), input.steps(), input.slack());
  for (std::size_t step = 0; step < winners.size(); ++step) {
    for (const std::size_t row : winners[step]) result.row(place_of[row]).set(step, input.row(row)[step]);
  }
  return result;
}

}  // namespace

Matrix take_ranked(const Aggregate& how, std::span<const double> places, const Matrix& input,
                   const std::optional<Grouping>& seen) {
  if (!std::ranges::all_of(places, [](double count) { return std::abs(count) < 0x1p62; })) {
    fail(ErrorCode::InvalidArgument, "the size of a ranking is out of range");
  }
  Groups groups(how.grouping);
  groups.add_all(input.labels);
  const std::vector<std::size_t> likeness = likeness_of(input, seen);

  std::vector<std::vector<std::size_t>> winners(input.steps());
  const auto rank_stripe = [&](std::size_t stripe) {
    const std::size_t first = stripe * kStripe;
    std::vector<std::vector<Entrant>> entrants(std::min(kStripe, input.steps() - first));
    for (const std::vector<std::size_t>& members : groups.members) {
      for (const std::size_t row : members) {
        const ConstRow values = input.row(row).part(first, entrants.size());
        for (std::size_t step = 0; step < values.size(); ++step) {
          if (values.has(step)) entrants[step].push_back({values[step], row});
        }
      }
      for (std::size_t step = first; std::vector<Entrant>& present : entrants) {
        for (const Entrant& best : best_of(how.op, places[step], present, likeness)) winners[step].push_back(best.row);
        present.clear();
        ++step;
      }
    }
  };
  parallel_for((input.steps() + kStripe - 1) / kStripe, 10.0 * kStripe * static_cast<double>(input.rows()),
               rank_stripe);
  return pick_winners(input, winners);
}

}  // namespace precis::promql
