#include "promql/probe.h"

#include <absl/strings/str_replace.h>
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
  const Result<Expr> expr = parse(query, dialect, Setting{});
  if (!expr) return std::nullopt;
  NoData source;
  Engine engine(source, {.dialect = &dialect, .request = {kProbeTime, kProbeTime}, .order = Order::Upstreams});
  const Result<Matrix> evaluated = attempt([&] { return engine.evaluate(*expr, {.start = kProbeTime}); });
  if (!evaluated) return std::nullopt;
  const Matrix& result = *evaluated;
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

std::string named(std::string_view vector) {
  return fmt::format(R"(label_replace({}, "__name__", "{}", "", ""))", vector, NoteStyle::kMetric);
}

// Two series that differ in this label alone, of which one ends before the other begins.
std::string one_after_another(std::string_view label) {
  return fmt::format("({} < 5975) or ({} > 5975)", labelled("time()", label, "x"), labelled("time()", label, "y"));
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

  // Leaves the field off unless the server answers as the engine does with it on.
  void offer(bool Dialect::* field, const std::string& query) {
    dialect.*field = false;
    try_each(query, {[&](Dialect& it) { it.*field = true; }});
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

  bool refuses(ProbeKind kind) const { return !ask_("vector(1)", kind); }

  bool annotates(const std::string& query) const {
    const ProbeReply reply = reply_to(query);
    return !reply.warnings.empty() || !reply.infos.empty();
  }

  // The wording of the one annotation that the query raises, taken for that of named and nameless series alike.
  NoteStyle note_style(const std::string& query, ProbeKind kind = ProbeKind::AtProbeTime) const {
    const ProbeReply reply = reply_to(query, kind);
    if (reply.warnings.empty() && reply.infos.empty()) return {};
    const std::string& whole = reply.infos.empty() ? reply.warnings.front() : reply.infos.front();
    const std::size_t position = whole.rfind(" (1:");
    // The newest versions sum up the samples at fault, and say when they were.
    const bool is_fixed =
        position != std::string::npos && reply.warnings.size() + reply.infos.size() == 1 && !whole.contains("1970-");
    const std::string text = is_fixed ? whole.substr(0, position) : "";
    return {reply.infos.empty() ? NoteStyle::Kind::Warning : NoteStyle::Kind::Info, text, text};
  }

  NoteStyle bucket_note_style(const std::string& nameless_buckets) const {
    NoteStyle style = note_style(fmt::format("histogram_quantile(0.5, {})", nameless_buckets));
    style.text = note_style(fmt::format("histogram_quantile(0.5, {})", named(nameless_buckets))).text;
    return style;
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
  if (prober.dialect.duration_arithmetic) {
    prober.offer(&Dialect::duration_functions,
                 "count_over_time(vector(1)[max_of(step(), min_of(range() + 1m, 2m)):10s])");
  }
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

void probe_series(Prober& prober) {
  prober.offer(
      &Dialect::makes_utf8_labels,
      fmt::format(R"(count_values without () ("a.b", label_join({}, "e.f", "", "c.d")))", labelled("1", "c.d", "x")));
  prober.offer(&Dialect::parameters_vary_by_step,
               fmt::format("sum_over_time(quantile(time() % 20 / 10, {} or {})[1m:10s])", labelled("time()", "a", "1"),
                           labelled("1", "a", "2")));
  prober.offer(&Dialect::relabelling_merges_series,
               fmt::format(R"(count_over_time(label_replace({}, "a", "z", "", "")[1m:10s]))", one_after_another("a")));
  prober.offer(&Dialect::negation_merges_series,
               fmt::format("count_over_time((-({}))[1m:10s])", one_after_another("__name__")));
  prober.learn(&Dialect::counts_filtered_matches,
               fmt::format("({} or {}) > on () vector(1)", labelled("1", "a", "1"), labelled("2", "a", "2")));
  if (prober.dialect.optional_functions.contains("mad_over_time")) {
    prober.learn(&Dialect::mad_of_nan_is_nan, "mad_over_time(vector(time() % 60 / (time() % 60))[1m:10s])");
  }
  const auto use = [](FractionMethod method) { return [method](Dialect& it) { it.fraction = method; }; };
  prober.dialect.fraction = FractionMethod::Unknown;
  prober.try_each(fmt::format("histogram_fraction(0.5, 1.5, {})", buckets("2", "6", "8")),
                  {use(FractionMethod::FromZero), use(FractionMethod::FromMinusInfinity)});
}

void probe_annotations(Prober& prober) {
  Dialect& dialect = prober.dialect;
  dialect.not_a_counter = prober.note_style(fmt::format("rate({}[1m:10s])", named("vector(1)")));
  dialect.not_a_counter_needs_a_rate = !prober.annotates(fmt::format("rate({}[5s:10s])", named("vector(1)")));
  dialect.buckets_forced_monotonic = prober.bucket_note_style(buckets("2", "1", "3"));
  dialect.bad_quantile = prober.note_style(fmt::format("quantile({}, vector(1))", NoteStyle::kDetail));
  // A bound that no version can read, of which only the mark is to stay in the text.
  const std::string bound = fmt::format("{}?", NoteStyle::kDetail);
  dialect.bad_bucket_bound = prober.bucket_note_style(labelled("1", "le", bound));
  for (std::string* text : {&dialect.bad_bucket_bound.text, &dialect.bad_bucket_bound.nameless_text}) {
    absl::StrReplaceAll({{bound, NoteStyle::kDetail}}, text);
  }
  dialect.sorting_in_range = prober.note_style("sort(vector(1))", ProbeKind::RangeFromProbeTime);
}

void probe_parameters(Prober& prober) {
  prober.dialect.takes_lookback_delta = prober.refuses(ProbeKind::WithBadLookback);
  const ProbeReply limited = prober.reply_to(buckets("1", "2", "3"), ProbeKind::WithLimitOfOne);
  if (limited.series.size() == 3) return;
  if (limited.series.size() != 1 || limited.warnings.size() != 1) Prober::unrecognised("the parameter limit");
  prober.dialect.limit_warning = limited.warnings.front();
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
  probe_series(prober);
  probe_annotations(prober);
  probe_parameters(prober);
  return prober.dialect;
}

}  // namespace precis::promql
