#include "server/page.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include <algorithm>

#include "http/body_writer.h"
#include "server/identity.h"
#include "server/page_html.h"
#include "sql/script.h"

namespace precis::server {
namespace {

namespace json = boost::json;

constexpr std::string_view kPagePath = "/precis/";
constexpr std::string_view kDataPath = "/precis/page/";
constexpr std::string_view kTrialSqlPath = "/precis/sql";
constexpr std::string_view kPageTokenHeader = "X-Precis-Page-Token";
constexpr std::size_t kHistoryBytes = 8 << 20;

http::Response reply_with(std::string_view type, std::string body, unsigned status = 200) {
  return {status,
          {{"Content-Type", std::string(type)},
           {"Cache-Control", "no-store"},
           {"X-Content-Type-Options", "nosniff"},
           {"Content-Security-Policy", "frame-ancestors 'none'"}},
          {std::move(body)}};
}

http::Response refused(unsigned status, std::string_view cause) {
  return reply_with("application/json", serialize(json::object{{"error", http::printable(cause)}}), status);
}

std::string parameter(const http::Form& form, std::string_view name) {
  const auto found = std::ranges::find(form, name, &http::Form::value_type::first);
  return found != form.end() ? found->second : "";
}

// A browser names the page's own origin in a POST and not in a GET, and is the same viewer in both.
http::Headers viewer_of(const http::Request& request) {
  http::Headers identity = identity_of(request.headers);
  identity.remove(kPageTokenHeader);
  const std::string_view origin = identity.get("Origin");
  if (!origin.empty() && (request.headers.get("Sec-Fetch-Site") == "same-origin" ||
                          origin.ends_with(fmt::format("://{}", request.headers.get("Host"))))) {
    identity.remove("Origin");
  }
  return identity;
}

Asked asked_of_metrics(const http::Request& request) {
  Asked asked{.text = "",
              .is_range = request.path().ends_with("_range"),
              .takes_gzip = http::accepted_encoding(request.headers) == http::Encoding::Gzip};
  asked.parameters = http::parse_form(request.body.start);
  asked.parameters.append_range(http::parse_form(request.query_string()));
  asked.text = parameter(asked.parameters, "query");
  if (asked.is_range) asked.step = parameter(asked.parameters, "step");
  std::erase_if(asked.parameters, [](const auto& entry) { return entry.first == "query"; });
  return asked;
}

// Only a query is answered from a view, so one such statement changes nothing when it runs again.
bool may_repeat_sql(const History::Query& query) {
  const auto statements = attempt([&] { return sql::split_statements(query.asked.text); });
  return query.last.execution == "summary" && statements && statements->size() == 1;
}

// Any other header may hold a credential.
std::string label_of(const http::Headers& identity) {
  static constexpr auto kNaming =
      std::to_array<std::string_view>({"x-scope-orgid", "x-grafana-org-id", "x-grafana-user", "x-datasource-uid"});
  std::vector<std::string> parts;
  for (const auto& [name, value] : identity) {
    parts.push_back(std::ranges::contains(kNaming, name) ? fmt::format("{}: {}", name, value) : name);
  }
  return parts.empty() ? "no headers" : http::printable(fmt::to_string(fmt::join(parts, ", ")));
}

json::value number_or_null(std::optional<double> number) { return number ? json::value(*number) : json::value(); }

json::object to_json(const History::Query& query) {
  return {{"id", query.id},
          {"text", query.asked.text},
          {"step", query.asked.step},
          {"requests", query.requests},
          {"execution", query.last.execution},
          {"failed", query.last.failed},
          {"reason", query.last.reason},
          {"accuracy", query.last.accuracy},
          {"latency_ms", number_or_null(query.usual.median())},
          {"raw_latency_ms", number_or_null(query.raw.median())}};
}

json::array to_json(const std::vector<History::Tick>& ticks) {
  json::array listed;
  for (const History::Tick& tick : ticks) {
    listed.emplace_back(json::object{{"start", tick.start / kSecond},
                                     {"served", tick.by_precis.count},
                                     {"served_ms", tick.by_precis.milliseconds},
                                     {"passed", tick.by_raw_engine.count},
                                     {"passed_ms", tick.by_raw_engine.milliseconds},
                                     {"own_queries", tick.work.queries - tick.work_before.queries},
                                     {"reads", tick.work.reads - tick.work_before.reads}});
  }
  return listed;
}

}  // namespace

// One request of the page's script, about the metrics or the tables, as one identity sees them.
class Page::Visit {
 public:
  Visit(Page& page, const http::Request& request, const Cancellation& cancellation)
      : page_(page),
        request_(request),
        cancellation_(cancellation),
        form_(http::parse_form(request.query_string())),
        of_tables_(parameter(form_, "of") == "tables"),
        history_(of_tables_ ? page.tables_ : page.metrics_),
        identity_(viewer_of(request)) {}

  http::Response reply() {
    if (of_tables_ ? !page_.options_.has_tables : page_.options_.meters == nullptr) {
      return refused(404, of_tables_ ? "this server has no tables" : "this server has no metrics");
    }
    const std::string_view token = request_.headers.get(kPageTokenHeader);
    // Being on this machine is not enough, so the token is checked as that of a remote client.
    const http::Request remote{.target = "", .headers = {{"Authorization", fmt::format("Bearer {}", token)}}};
    is_operator_ = !token.empty() && page_.operator_access_.check(remote);
    const std::string chosen = parameter(form_, "identity");
    if (!is_operator_ && !(token.empty() && chosen.empty())) {
      return refused(403, "to look at other identities, show the token of --page-token-file");
    }
    if (!chosen.empty() && !look_as(chosen)) return refused(404, "that identity has been forgotten");

    const std::string_view wanted = request_.path().substr(kDataPath.size());
    // Whoever may see the tables' plan may see their history.
    if (wanted == "plan" || of_tables_) {
      http::Response plan = ask_for_plan();
      if (wanted == "plan" && of_tables_ && plan.status == 200 && !is_operator_) hide_foreign_sql(plan.body.start);
      if (wanted == "plan" || plan.status != 200) return plan;
    }
    if (wanted == "history") return reply_with("application/json", history_json());
    return wanted == "measure" ? measure() : refused(404, fmt::format("there is no {}", request_.path()));
  }

 private:
  bool look_as(const std::string& id) {
    for (History::Viewer& viewer : history_.viewers(wall_time())) {
      if (fmt::to_string(viewer.id) != id) continue;
      identity_ = std::move(viewer.identity);
      return true;
    }
    return false;
  }

  // Access to the tables is always the caller's own.
  http::Request request_to(std::string_view target) const {
    http::Request request = request_;
    request.method = "GET";
    request.target = target;
    request.body = {};
    if (!of_tables_) request.headers = identity_;
    return request;
  }

  http::Response ask_for_plan() {
    http::Request request = request_to(of_tables_ ? "/precis/sql/plan" : "/precis/plan");
    http::Response plan = page_.routes_(request, cancellation_);
    return reply_with("application/json", std::move(plan.body.start), plan.status);
  }

  // The tables have one plan, which learns from every client.
  void hide_foreign_sql(std::string& plan_text) {
    const std::vector<History::Query> own = history_.report(identity_, wall_time()).queries;
    json::value plan = json::parse(plan_text);
    for (json::value& query : plan.at("queries").as_array()) {
      const std::string_view text = query.at("sql").as_string();
      const auto has_text = [&](const History::Query& known) { return known.asked.text.contains(text); };
      if (!query.at("name").as_string().starts_with("seen-") || std::ranges::any_of(own, has_text)) continue;
      query.at("sql") = "-- learned from another identity";
      query.at("rejected") = json::array();
    }
    plan_text = serialize(plan);
  }

  bool may_measure(const History::Query& query) const {
    return !query.is_cut && !query.last.failed && !query.last.by_raw_engine && (!of_tables_ || may_repeat_sql(query));
  }

  std::string history_json() {
    const Time now = wall_time();
    const History::Report report = history_.report(identity_, now);
    json::array queries;
    for (const History::Query& query : report.queries) {
      json::object entry = to_json(query);
      entry["measurable"] = may_measure(query);
      queries.emplace_back(std::move(entry));
    }
    json::array identities;
    bool has_others = false;
    for (const History::Viewer& viewer : history_.viewers(now)) {
      has_others |= viewer.identity != identity_;
      if (is_operator_) identities.emplace_back(json::object{{"id", viewer.id}, {"label", label_of(viewer.identity)}});
    }
    json::object all{{"now", now / kSecond}, {"tick", History::kTick / kSecond}, {"has_others", has_others}};
    all["queries"] = std::move(queries);
    all["ticks"] = to_json(report.ticks);
    all["ticks_of_all"] = to_json(report.ticks_of_all);
    all["identities"] = std::move(identities);
    return serialize(all);
  }

  // Sends a query's last request again, to the raw engine. Only the time that it took comes back.
  http::Response measure() {
    // No other site's page can send this type unasked.
    if (request_.method != "POST" || request_.headers.get("Content-Type") != "application/json") {
      return refused(400, "this takes a POST of application/json");
    }
    std::uint64_t id = 0;
    const auto query = absl::SimpleAtoi(parameter(form_, "query"), &id) ? history_.find(identity_, id) : std::nullopt;
    if (!query || !may_measure(*query)) return refused(404, "there is no such query to measure");

    const Asked& asked = query->asked;
    http::Request again = request_to(of_tables_       ? kTrialSqlPath
                                     : asked.is_range ? "/api/v1/query_range"
                                                      : "/api/v1/query");
    again.method = "POST";
    again.headers.remove("X-Precis-Mode");
    again.headers.add("X-Precis-Mode", "raw");
    again.body.start = asked.text;
    if (!of_tables_) {
      http::Form form = asked.parameters;
      form.emplace_back("query", asked.text);
      again.body.start = http::encode_form(form);
      again.headers.add("Content-Type", "application/x-www-form-urlencoded");
      if (asked.takes_gzip) again.headers.add("Accept-Encoding", "gzip");
    }
    http::Response answer = page_.timed(history_, identity_, asked, again, cancellation_);
    while (answer.body.rest && !answer.body.rest().empty()) cancellation_.check();
    if (answer.status != 200) return refused(502, fmt::format("the raw engine answered {}", answer.status));
    return reply_with("application/json", "{}");
  }

  Page& page_;
  const http::Request& request_;
  const Cancellation& cancellation_;
  const http::Form form_;
  const bool of_tables_;
  History& history_;
  http::Headers identity_;
  bool is_operator_ = false;
};

Page::Page(const PageOptions& options, http::Handler routes)
    : options_(options),
      routes_(std::move(routes)),
      operator_access_(options.token_file, "https"),
      metrics_(kHistoryBytes),
      tables_(kHistoryBytes) {}

http::Response Page::handle(http::Request& request, const Cancellation& cancellation) {
  const std::string_view path = request.path();
  if (path == "/api/v1/query" || path == "/api/v1/query_range") {
    Result<Asked> asked = attempt([&] { return asked_of_metrics(request); });
    if (!asked || asked->text.empty()) return routes_(request, cancellation);
    return timed(metrics_, viewer_of(request), *std::move(asked), request, cancellation);
  }
  if (path == kTrialSqlPath) {
    Asked asked{std::string(absl::StripAsciiWhitespace(request.body.start).substr(0, History::kLongestText + 1))};
    return timed(tables_, viewer_of(request), std::move(asked), request, cancellation);
  }
  if (path == "/precis") return {302, {{"Location", "precis/"}}};
  if (path == kPagePath) {
    const json::object start{{"metrics", options_.meters != nullptr},
                             {"tables", options_.has_tables},
                             {"takes_token", !options_.token_file.empty()}};
    return reply_with("text/html; charset=utf-8", page_html(serialize(start)));
  }
  if (!path.starts_with(kDataPath)) return routes_(request, cancellation);
  Result<http::Response> response = attempt([&] { return Visit(*this, request, cancellation).reply(); });
  if (response) return *std::move(response);
  if (response.error().code == ErrorCode::Cancelled) throw Failure(response.error());
  return refused(response.error().code == ErrorCode::InvalidArgument ? 400 : 503, response.error().message);
}

http::Response Page::timed(History& history, const http::Headers& identity, Asked asked, http::Request& request,
                           const Cancellation& cancellation) {
  Outcome outcome{.is_raw_mode = absl::EqualsIgnoreCase(request.headers.get("X-Precis-Mode"), "raw")};
  const Instant began = Clock::now();
  http::Response response = routes_(request, cancellation);
  outcome.milliseconds = std::chrono::duration<double, std::milli>(Clock::now() - began).count();
  outcome.execution = response.headers.get("X-Precis-Execution");
  // It was refused before any engine saw it.
  if (outcome.execution.empty()) return response;
  const bool of_tables = &history == &tables_;
  outcome.failed = response.status != 200;
  outcome.by_raw_engine = outcome.execution == (of_tables ? "raw" : "forwarded");
  outcome.reason = http::printable(response.headers.get("X-Precis-Forward-Reason"));
  outcome.accuracy = http::printable(response.headers.get("X-Precis-Accuracy"));
  outcome.execution = http::printable(outcome.execution);
  UpstreamWork work;
  if (const metrics::Meters* const meters = options_.meters; meters != nullptr && !of_tables) {
    work = {meters->delegated_queries + meters->comparisons, meters->reads};
  }
  history.record(identity, std::move(asked), std::move(outcome), wall_time(), work);
  return response;
}

}  // namespace precis::server
