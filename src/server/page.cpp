#include "server/page.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include <algorithm>

#include "server/metric_service.h"
#include "server/page_html.h"
#include "server/query_request.h"
#include "server/table_service.h"
#include "sql/script.h"

namespace precis::server {
namespace {

namespace json = boost::json;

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

// Only a query is answered from a view, so one such statement changes nothing when it runs again.
bool may_repeat_sql(const History::Query& query) {
  const auto statements = attempt([&] { return sql::split_statements(query.asked.text); });
  return query.last.execution == "summary" && statements && statements->size() == 1;
}

void make_form(http::Request& request, const Asked& asked) {
  http::Form form = asked.parameters;
  form.emplace_back("query", asked.text);
  request.target = asked.is_range ? "/api/v1/query_range" : "/api/v1/query";
  request.body.start = http::encode_form(form);
  request.headers.add("Content-Type", "application/x-www-form-urlencoded");
  if (asked.takes_gzip) request.headers.add("Accept-Encoding", "gzip");
}

// Any other header may hold a credential.
std::string label_of(const http::Headers& identity) {
  static constexpr auto kNaming = std::to_array<std::string_view>(
      {"x-scope-orgid", "x-grafana-org-id", "x-grafana-user", "x-datasource-uid", "x-postgres-user"});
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
  // The server must have that side.
  Visit(const Page& page, bool of_tables, const http::Request& request, const http::Form& form,
        const Cancellation& cancellation)
      : page_(page),
        request_(request),
        cancellation_(cancellation),
        form_(form),
        of_tables_(of_tables),
        history_(of_tables ? page.tables_->history() : page.metrics_->proxy().history()),
        identity_(viewer_of(request)) {}

  http::Response reply() {
    const std::string_view token = request_.headers.get(kPageTokenHeader);
    // Being on this machine is not enough, so the token is checked as that of a remote client.
    const http::Request remote{.target = "", .headers = {{"Authorization", fmt::format("Bearer {}", token)}}};
    is_operator_ = !token.empty() && page_.operator_access_.check(remote);
    const std::string_view chosen = value_of(form_, "identity");
    if (!is_operator_ && !(token.empty() && chosen.empty())) {
      return refused(403, "to look at other identities, show the token of --page-token-file");
    }
    if (!chosen.empty() && !look_as(chosen)) return refused(404, "that identity has been forgotten");

    const std::string_view path = request_.path();
    if (path == "/precis/page/plan") return reply_with("application/json", plan_json());
    if (path == "/precis/page/history") return reply_with("application/json", history_json());
    return path == "/precis/page/measure" ? measure() : refused(404, fmt::format("there is no {}", path));
  }

 private:
  bool look_as(std::string_view id) {
    for (History::Viewer& viewer : history_.viewers(wall_time())) {
      if (fmt::to_string(viewer.id) != id) continue;
      identity_ = std::move(viewer.identity);
      return true;
    }
    return false;
  }

  std::string plan_json() const {
    if (!of_tables_) return page_.metrics_->backend().plan_json(identity_);
    return is_operator_ ? page_.tables_->whole_plan_json() : page_.tables_->plan_json(identity_);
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
    const auto query = absl::SimpleAtoi(value_of(form_, "query"), &id) ? history_.find(identity_, id) : std::nullopt;
    if (!query || !may_measure(*query)) return refused(404, "there is no such query to measure");

    http::Request again{"POST", "/precis/sql", identity_, {query->asked.text}};
    again.headers.add(kModeHeader, "raw");
    if (!of_tables_) make_form(again, query->asked);
    const http::Response answer =
        of_tables_ ? page_.tables_->run_sql(again, cancellation_) : page_.metrics_->proxy().query(again, cancellation_);
    while (answer.body.rest && !answer.body.rest().empty()) cancellation_.check();
    if (answer.status != 200) return refused(502, fmt::format("the raw engine answered {}", answer.status));
    return reply_with("application/json", "{}");
  }

  const Page& page_;
  const http::Request& request_;
  const Cancellation& cancellation_;
  const http::Form& form_;
  const bool of_tables_;
  History& history_;
  http::Headers identity_;
  bool is_operator_ = false;
};

Endpoints Page::endpoints() {
  return {{"/precis", Guard::None, [](auto&, auto&) { return http::Response{302, {{"Location", "precis/"}}}; }},
          {"/precis/", Guard::None, [this](auto&, auto&) { return markup(); }},
          {"/precis/page/*", Guard::None, std::bind_front(&Page::data, this)}};
}

http::Response Page::markup() const {
  const json::object start{
      {"metrics", metrics_ != nullptr}, {"tables", tables_ != nullptr}, {"takes_token", operator_access_.has_token()}};
  return reply_with("text/html; charset=utf-8", page_html(serialize(start)));
}

http::Response Page::data(const http::Request& request, const Cancellation& cancellation) const {
  const http::Form form = http::parse_form(request.query_string());
  const bool of_tables = value_of(form, "of") == "tables";
  if (of_tables ? tables_ == nullptr : metrics_ == nullptr) {
    return refused(404, of_tables ? "this server has no tables" : "this server has no metrics");
  }
  // Access to the tables is always the caller's own, whichever identity it looks as.
  const Result<void> allowed = of_tables ? access_.check(request) : Result<void>();
  if (!allowed) return refused(403, allowed.error().message);
  return Visit(*this, of_tables, request, form, cancellation).reply();
}

}  // namespace precis::server
