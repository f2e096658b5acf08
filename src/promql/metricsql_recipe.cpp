#include "promql/metricsql_recipe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <ranges>
#include <span>

#include "promql/printer.h"

namespace precis::promql::metricsql {
namespace {

constexpr double kGap = std::numeric_limits<double>::quiet_NaN();
constexpr auto kNeverNegative =
    std::to_array<std::string_view>({"count_over_time", "increase", "increase_pure", "irate", "rate"});

bool is_gap(double value) { return std::isnan(value); }

bool is_ordinary_label(std::string_view name) { return is_plain_label_name(name) && !name.starts_with("__"); }

[[noreturn]] void depends_on_range(std::string_view cause) {
  fail(ErrorCode::Unsupported, fmt::format("{}, so its quantile depends on the whole range", cause));
}

std::optional<Matchers> compiled(Matchers matchers, Recipe::Dots dots) {
  if (metric_name(matchers).empty()) return std::nullopt;
  for (Matcher& one : matchers) {
    if (!is_ordinary_label(one.name) && (one.name != kMetricName || one.kind != Matcher::Kind::Equal))
      return std::nullopt;
    if (one.kind < Matcher::Kind::Regex) continue;
    one.regex = attempt([&] { return compile_regex(one.value, {}); }).value_or(nullptr);
    if (!one.regex || one.value.contains("(?") || (dots == Recipe::Dots::Unknown && one.value.contains('.')))
      return std::nullopt;
  }
  std::ranges::sort(matchers, {}, [](const Matcher& one) { return std::tie(one.name, one.kind, one.value); });
  return matchers;
}

std::optional<Read> sum_of(const Node& node, Millis step, Recipe::Dots dots) {
  const Grouping grouping = node.grouping.value_or(Grouping{});
  if (node.kind != Node::Kind::Aggregate || node.text != "sum" || node.args.size() != 1 || node.has_limit ||
      grouping.kind != Grouping::Kind::Only || !std::ranges::all_of(grouping.names, is_ordinary_label)) {
    return std::nullopt;
  }
  const Node& call = node.args[0];
  if (call.kind != Node::Kind::Call || !std::ranges::contains(kNeverNegative, call.text) || call.args.size() != 1)
    return std::nullopt;
  Read read{.function = call.text, .labels = {grouping.names.begin(), grouping.names.end()}};
  const Node* selector = call.args.data();
  if (selector->kind == Node::Kind::Rollup) {
    if (selector->is_subquery || selector->args.size() != 1) return std::nullopt;
    if (selector->window) read.window = fmt::format("[{}ms]", selector->window->at(step));
    if (const Millis offset = selector->offset.at(step)) read.window += fmt::format(" offset {}ms", offset);
    selector = selector->args.data();
  }
  if (selector->kind != Node::Kind::Selector || selector->alternatives.size() != 1) return std::nullopt;
  return compiled(selector->alternatives[0], dots).transform([&](Matchers&& matchers) {
    read.matchers = std::move(matchers);
    return std::move(read);
  });
}

// A count that falls is raised to the one before it. The lowest bucket starts at zero.
double quantile_of(double share, std::span<const double> bounds, std::span<double> counts) {
  for (std::size_t bucket = 1; bucket < counts.size(); ++bucket)
    counts[bucket] = std::max(counts[bucket], counts[bucket - 1]);
  if (counts.back() == 0) return kGap;
  const double rank = counts.back() * share;
  const auto found = std::ranges::find_if(counts, [&](double count) { return count > 0 && count >= rank; });
  const auto bucket = static_cast<std::size_t>(found - counts.begin());
  if (std::isinf(bounds[bucket])) return bucket == 0 ? kGap : bounds[bucket - 1];
  const auto [floor, below] = bucket == 0 ? std::pair(0.0, 0.0) : std::pair(bounds[bucket - 1], counts[bucket - 1]);
  return floor + ((bounds[bucket] - floor) * (rank - below) / (counts[bucket] - below));
}

double bound_of(const Labels& labels) {
  const std::string_view text = labels.get("le");
  if (text == "+Inf") return HUGE_VAL;
  double bound = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), bound);
  if (error != std::errc{} || end != text.end() || !std::isfinite(bound))
    fail(ErrorCode::Unsupported, "a bucket's bound is not a plain number");
  return bound;
}

}  // namespace

std::string Read::family() const { return fmt::format("{} {} {} {}", function, window, metric_name(matchers), other); }

std::string Read::text() const {
  if (!other.empty()) return other;
  return fmt::format("sum({}({}{})) by ({})", function, print(matchers), window, fmt::join(labels, ","));
}

bool Read::spans(const Matchers& narrower) const {
  return std::ranges::all_of(matchers, [&](const Matcher& one) { return std::ranges::contains(narrower, one); });
}

std::set<std::string> Read::labels_for(const Read& narrower) const {
  std::set<std::string> needed = narrower.labels;
  for (const Matcher& one : narrower.matchers) {
    if (!std::ranges::contains(matchers, one)) needed.insert(one.name);
  }
  return needed;
}

class Recipe::Builder {
 public:
  Builder(Millis step, Dots dots) : step_(step), dots_(dots) {}

  std::optional<Part> part(const Node& node) {
    if (node.kind == Node::Kind::Number) return Part{.number = node.number};
    if (node.kind == Node::Kind::Binary) return product(node);
    if (node.kind == Node::Kind::Call && node.text == "histogram_quantile") return quantile(node);
    return sum_of(node, step_, dots_).transform([&](const Read& read) { return leaf(read); });
  }

  std::vector<Read> reads;
  int histograms = 0;

 private:
  Part leaf(const Read& read) {
    reads.push_back(read);
    return {.kind = Part::Kind::Read,
            .read = read,
            .labels = read.other.empty() ? std::optional(read.labels) : std::nullopt};
  }

  std::optional<Part> product(const Node& node) {
    if ((node.text != "*" && node.text != "/") || node.grouping || node.returns_bool || node.keeps_names)
      return std::nullopt;
    std::optional<Part> left = part(node.args[0]);
    std::optional<Part> right = left ? part(node.args[1]) : std::nullopt;
    if (!right) return std::nullopt;
    const int numbers = (left->kind == Part::Kind::Number ? 1 : 0) + (right->kind == Part::Kind::Number ? 1 : 0);
    if (numbers == 2)
      return Part{.number = node.text == "*" ? left->number * right->number : left->number / right->number};
    if (numbers == 0 && (!left->labels || left->labels != right->labels)) return std::nullopt;
    Part both{.kind = node.text == "*" ? Part::Kind::Times : Part::Kind::Over,
              .labels = left->labels ? left->labels : right->labels};
    both.args.push_back(*std::move(left));
    both.args.push_back(*std::move(right));
    return both;
  }

  // Any other share gives a value even where a histogram has only gaps.
  std::optional<Part> quantile(const Node& node) {
    if (node.args.size() != 2 || node.keeps_names) return std::nullopt;
    const Node& share = node.args[0];
    const Node& buckets = node.args[1];
    const bool is_share = share.kind == Node::Kind::Number && share.number >= 0 && share.number <= 1;
    const std::optional<Read> sum = sum_of(buckets, step_, dots_);
    if (!is_share || (!sum && (buckets.spelling.empty() || calls_histogram_quantile(buckets)))) return std::nullopt;
    Part result{.kind = Part::Kind::Quantile, .number = share.number, .place = histograms++};
    result.labels = result.args.emplace_back(leaf(sum.value_or(Read{.other = std::string(buckets.spelling)}))).labels;
    if (result.labels) result.labels->erase("le");
    return result;
  }

  Millis step_;
  Dots dots_;
};

class Recipe::Cook {
 public:
  Cook(const Read& made, const Table& table, std::size_t steps, Layouts& layouts)
      : made_(made), table_(table), steps_(steps), layouts_(layouts) {}

  Table make(const Part& part) {
    if (part.kind == Part::Kind::Read) return part.read.other.empty() ? rolled_up(part.read) : table_;
    if (part.kind == Part::Kind::Quantile) return quantiles(part, make(part.args[0]));
    return product(part);
  }

 private:
  Table rolled_up(const Read& read) const {
    Matchers filters = read.matchers;
    std::erase_if(filters, [&](const Matcher& one) { return std::ranges::contains(made_.matchers, one); });
    Table sums;
    for (const auto& [labels, values] : table_) {
      if (!matches(filters, labels)) continue;
      Labels group;
      for (const std::string& name : read.labels) group.append(name, labels.get(name));
      for (auto [sum, value] : std::views::zip(sums.try_emplace(group, steps_, kGap).first->second, values)) {
        if (!is_gap(value)) sum = is_gap(sum) ? value : sum + value;
      }
    }
    return sums;
  }

  Table product(const Part& part) {
    const auto apply = [&](double left, double right) {
      return part.kind == Part::Kind::Times ? left * right : left / right;
    };
    const Part& left = part.args[0];
    const Part& right = part.args[1];
    Table result = make(left.kind == Part::Kind::Number ? right : left);
    if (left.kind == Part::Kind::Number || right.kind == Part::Kind::Number) {
      for (double& value : result | std::views::values | std::views::join)
        value = left.kind == Part::Kind::Number ? apply(left.number, value) : apply(value, right.number);
      return result;
    }
    const Table others = make(right);
    if (!part.labels->empty() && (result.contains({}) || others.contains({})))
      fail(ErrorCode::Unsupported, "VictoriaMetrics may take a series with no labels for a scalar");
    std::erase_if(result, [&](const auto& series) { return !others.contains(series.first); });
    for (auto& [labels, values] : result) std::ranges::transform(values, others.at(labels), values.begin(), apply);
    return result;
  }

  Table quantiles(const Part& part, const Table& buckets) {
    std::map<Labels, std::map<double, const std::vector<double>*>> histograms;
    for (const auto& [labels, values] : buckets) {
      if (!labels.get("vmrange").empty()) depends_on_range("a histogram has vmrange buckets");
      if (labels.get("le").empty()) continue;
      if (!histograms[labels.without_name().with("le", "")].emplace(bound_of(labels), &values).second)
        depends_on_range("two buckets of a histogram have one bound");
    }
    Table result;
    std::vector<double> counts;
    for (const auto& [labels, by_bound] : histograms) {
      std::vector<double>& bounds = layouts_[{part.place, labels}];
      bounds.assign_range(by_bound | std::views::keys);
      std::vector<double>& values = result.try_emplace(labels, steps_, kGap).first->second;
      for (std::size_t step = 0; step < steps_; ++step) {
        counts.clear();
        for (const std::vector<double>* bucket : by_bound | std::views::values) counts.push_back((*bucket)[step]);
        if (std::ranges::all_of(counts, is_gap)) continue;
        if (std::ranges::any_of(counts, is_gap)) depends_on_range("a bucket of a histogram comes or goes");
        if (std::ranges::any_of(counts, [](double count) { return count < 0 || std::isinf(count); }))
          fail(ErrorCode::Unsupported, "a bucket's count is negative or infinite");
        values[step] = quantile_of(part.number, bounds, counts);
      }
    }
    return result;
  }

  const Read& made_;
  const Table& table_;
  std::size_t steps_;
  Layouts& layouts_;
};

std::optional<Recipe> Recipe::of(const Node& query, Millis step, Dots dots) {
  Builder builder(step, dots);
  std::optional<Part> root = builder.part(query);
  if (!root || builder.reads.empty()) return std::nullopt;
  Recipe recipe;
  recipe.root_ = *std::move(root);
  recipe.has_histograms_ = builder.histograms > 0;
  recipe.read_ = std::ranges::min(builder.reads, {}, [](const Read& read) { return read.matchers.size(); });
  // Two reads would be of two moments, and a ratio of those may never have been true.
  for (const Read& read : builder.reads) {
    if (read.family() != recipe.read_.family() || !recipe.read_.spans(read.matchers)) return std::nullopt;
    recipe.read_.labels.merge(recipe.read_.labels_for(read));
  }
  return recipe;
}

Table Recipe::finish(const Read& made, const Table& table, std::size_t steps, Layouts& layouts) const {
  return Cook(made, table, steps, layouts).make(root_);
}

bool calls_histogram_quantile(const Node& node) {
  return (node.kind == Node::Kind::Call && node.text == "histogram_quantile") ||
         std::ranges::any_of(node.args, calls_histogram_quantile);
}

std::pair<std::string, double> histogram_probe() {
  constexpr double kShare = 0.55;
  constexpr std::array kBounds{1.0, 2.0, 5.0, HUGE_VAL};
  std::array counts{4.0, 2.0, 10.0, 8.0};
  std::vector<std::string> buckets;
  for (const auto [bound, count] : std::views::zip(kBounds, counts))
    buckets.push_back(fmt::format(R"(label_set({}, "le", "{}"))", count, bound));
  std::string query = fmt::format("histogram_quantile({}, union({}))", kShare, fmt::join(buckets, ", "));
  return {std::move(query), quantile_of(kShare, kBounds, counts)};
}

}  // namespace precis::promql::metricsql
