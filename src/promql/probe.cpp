#include "promql/probe.h"

#include <fmt/format.h>

#include <algorithm>

#include "promql/engine.h"
#include "promql/parser.h"

namespace precis::promql {
namespace {

using Answer = std::optional<std::vector<std::pair<Labels, double>>>;

class NoData : public Source {
  Selection select(const Expr& /*selector*/, Interval /*span*/) override { return {}; }
};

Answer own_answer(const std::string& query, const Dialect& dialect) {
  const Result<Expr> expr = parse(query, dialect);
  if (!expr) return std::nullopt;
  NoData source;
  Engine engine(source, {.dialect = &dialect, .request = {kProbeTime, kProbeTime}, .order = Order::Upstreams});
  const Matrix result = engine.evaluate(*expr, {.start = kProbeTime});
  Answer answer(std::in_place);
  for (std::size_t index = 0; index < result.rows(); ++index) {
    if (result.row(index).has(0)) answer->emplace_back(result.labels[index], result.row(index).values[0]);
  }
  return answer;
}

// A series with one label.
std::string labelled(std::string_view value, std::string_view name, std::string_view text) {
  return fmt::format(R"(label_replace(vector({}), "{}", "{}", "", ""))", value, name, text);
}

std::string buckets(std::string_view first, std::string_view second, std::string_view all) {
  return fmt::format("{} or {} or {}", labelled(first, "le", "1"), labelled(second, "le", "2"),
                     labelled(all, "le", "+Inf"));
}

// The function over many windows, folded into one number that changes with the last bit of any of them.
std::string last_bits_of(std::string_view function) {
  return fmt::format("sum_over_time(({}(vector(1 + time() % 97 / 7)[70s:10s]) * 2^40 % 1)[10m:10s])", function);
}

class Prober {
 public:
  explicit Prober(const Ask& ask) : ask_(ask) {}

  // Tries each change on the dialect, and keeps the first with which the answers agree bit for bit.
  bool try_each(const std::string& query, std::initializer_list<std::function<void(Dialect&)>> changes) {
    const std::optional<ProbeReply> reply = ask_(query, ProbeKind::AtProbeTime);
    const auto same = [](const auto& left, const auto& right) {
      return left.first == right.first && distance(left.second, right.second) == 0;
    };
    for (const auto& change : changes) {
      Dialect candidate = dialect;
      change(candidate);
      const Answer own = own_answer(query, candidate);
      if (own.has_value() != reply.has_value() || (own && !std::ranges::equal(*own, reply->series, same))) continue;
      dialect = std::move(candidate);
      return true;
    }
    return false;
  }

  // False comes first, so that syntax which the server refuses stays off even if another field rules it out too.
  void learn(bool Dialect::* field, const std::string& query) {
    if (!try_each(query, {[&](Dialect& it) { it.*field = false; }, [&](Dialect& it) { it.*field = true; }})) {
      unrecognised(query);
    }
  }

  void confirm(const std::string& query) {
    if (!try_each(query, {[](Dialect&) {}})) unrecognised(query);
  }

  ProbeReply reply_to(const std::string& query, ProbeKind kind = ProbeKind::AtProbeTime) const {
    std::optional<ProbeReply> reply = ask_(query, kind);
    if (!reply) unrecognised(query);
    return *std::move(reply);
  }

  double number(const std::string& query) const {
    const ProbeReply reply = reply_to(query);
    if (reply.series.size() != 1) unrecognised(query);
    return reply.series.front().second;
  }

  bool annotates(const std::string& query, ProbeKind kind = ProbeKind::AtProbeTime) const {
    const ProbeReply reply = reply_to(query, kind);
    return !reply.warnings.empty() || !reply.infos.empty();
  }

  // The wording of the one annotation that the query raises about `metric`.
  NoteStyle note_style(const std::string& query, std::string_view metric) const {
    const ProbeReply reply = reply_to(query);
    if (reply.warnings.empty() && reply.infos.empty()) return {};
    const std::string& text = reply.infos.empty() ? reply.warnings.front() : reply.infos.front();
    const std::size_t name = text.find(fmt::format("\"{}\" (1:", metric));
    if (name == std::string::npos || reply.warnings.size() + reply.infos.size() != 1) return {NoteStyle::Kind::Unknown};
    return {reply.infos.empty() ? NoteStyle::Kind::Warning : NoteStyle::Kind::Info, text.substr(0, name)};
  }

  [[noreturn]] static void unrecognised(const std::string& query) {
    fail(ErrorCode::Unsupported, "the upstream is not recognised: no known Prometheus answers as it does to " + query);
  }

  Dialect dialect;

 private:
  const Ask& ask_;
};

void probe_syntax(Prober& prober) {
  prober.learn(&Dialect::quoted_names, R"(absent({"a.b"}))");
  prober.learn(&Dialect::quoted_grouping, R"(sum by ("a.b") (vector(1)))");
  prober.learn(&Dialect::durations_are_numbers, "vector(1m)");
  prober.learn(&Dialect::duration_arithmetic, "count_over_time(vector(1)[30s+30s:10s])");
  prober.dialect.rounds_milliseconds = !prober.try_each("count_over_time(vector(1)[1001ms:1ms])", {[](Dialect&) {}});
  for (const Function& function : all_functions()) {
    if (function.probe.empty()) continue;
    const std::string name(function.name);
    prober.dialect.optional_functions.erase(name);
    prober.try_each(std::string(function.probe), {[&](Dialect& it) { it.optional_functions.insert(name); }});
  }
}

void probe_arithmetic(Prober& prober) {
  prober.learn(&Dialect::dot_matches_newline,
               fmt::format(R"(label_replace({}, "b", "1", "a", "x.y"))", labelled("1", "a", R"(x\ny)")));
  prober.learn(&Dialect::atan2_drops_name, labelled("0", "__name__", "x") + " atan2 1");
  prober.learn(&Dialect::limits_gap_before_zero, "increase((vector(time() - 5961) > 0)[65s:10s])");
  prober.learn(&Dialect::levels_close_buckets,
               fmt::format("histogram_quantile(1, {})", buckets("1", "1.0000000000001", "1.0000000000001")));
  prober.learn(&Dialect::compensated_sum, fmt::format("sum({} or {} or {})", labelled("1e100", "a", "1"),
                                                      labelled("1", "a", "2"), labelled("-1e100", "a", "3")));
  prober.learn(&Dialect::lone_infinity_has_no_variance, "stddev(vector(Inf))");

  prober.learn(&Dialect::rate_divides_last, last_bits_of("rate"));
  const auto use = [](MeanMethod method) { return [method](Dialect& it) { it.mean = method; }; };
  if (!prober.try_each(last_bits_of("avg_over_time"),
                       {use(MeanMethod::SplitQuotient), use(MeanMethod::Quotient), use(MeanMethod::Running)})) {
    prober.dialect.mean = MeanMethod::Unknown;
  }
}

void probe_annotations(Prober& prober) {
  Dialect& dialect = prober.dialect;
  const std::string gauge = labelled("1", "__name__", "x");
  dialect.not_a_counter = prober.note_style(fmt::format("rate({}[1m:10s])", gauge), "x");
  dialect.not_a_counter_needs_a_rate = !prober.annotates(fmt::format("rate({}[5s:10s])", gauge));
  dialect.buckets_forced_monotonic =
      prober.note_style(fmt::format("histogram_quantile(0.5, {})", buckets("2", "1", "3")), "");
  dialect.warns_of_bad_arguments = prober.annotates("quantile(2, vector(1))");
  dialect.warns_of_sort_in_range = prober.annotates("sort(vector(1))", ProbeKind::RangeFromProbeTime);
}

}  // namespace

Dialect probe_dialect(const Ask& ask) {
  Prober prober(ask);
  prober.confirm("vector(NaN)");  // VictoriaMetrics drops it, though it passes for Prometheus 3 in other probes.
  // A gateway that adds a tenant's matchers to each query shows them here. It may not add them to raw reads.
  prober.confirm("absent(precis_probe)");
  prober.learn(&Dialect::windows_exclude_start, "count_over_time(vector(1)[1m:10s])");
  prober.confirm("sum_over_time(vector(time())[1m:10s] @ 100 offset -1m)");
  const double subquery_step = prober.number("idelta(vector(time())[1d:])");
  if (!(subquery_step >= 0.001)) Prober::unrecognised("a subquery with no step");
  prober.dialect.subquery_step = std::llround(subquery_step * 1000);
  probe_syntax(prober);
  probe_arithmetic(prober);
  probe_annotations(prober);
  return prober.dialect;
}

}  // namespace precis::promql
