#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "importer/dashboard_v2.h"
#include "importer/grafana_time.h"
#include "importer/readers.h"
#include "importer/variables.h"

namespace precis::importer {
namespace {

// A panel asks for a point for each of its pixels.
constexpr double kScreenPixels = 1800;
constexpr double kGridColumns = 24;
constexpr Millis kGrafanaScrapeInterval = 15 * kSecond;
constexpr Millis kGrafanaRange = 6 * kHour;
constexpr std::size_t kMostPanels = 100'000;

Bindings range_bindings(Millis range) {
  return {{"__range", fmt::format("{}s", range / kSecond)},
          {"__range_s", fmt::to_string(range / kSecond)},
          {"__range_ms", fmt::to_string(range)}};
}

Millis range_of(Node dashboard, Harvest& harvest) {
  const std::string from = dashboard["time"]["from"].text();
  const std::string to = dashboard["time"]["to"].text();
  const std::optional<Millis> span = span_between(from, to);
  if (!span && dashboard["time"]) harvest.note(fmt::format("'{}' to '{}' is not a range, so 6h stands in", from, to));
  return span.value_or(kGrafanaRange);
}

// Outside its strings and comments a query has no dollar sign. Inside them, $1 belongs to label_replace.
void require_expanded(std::string query) {
  static const RE2 literal(R"re((?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`|#[^\n]*)re");
  static const RE2 reference(R"(\$\{?(\w+))");
  RE2::GlobalReplace(&query, literal, "");
  if (std::string name; RE2::PartialMatch(query, reference, &name)) {
    fail(ErrorCode::InvalidArgument, fmt::format("the dashboard has no variable ${0}: give --var {0}=VALUE", name));
  }
}

class Dashboard {
 public:
  Dashboard(Node dashboard, const Options& options, Harvest& harvest)
      : dashboard_(dashboard),
        harvest_(harvest),
        scrape_interval_(options.scrape_interval.value_or(kGrafanaScrapeInterval)),
        range_(range_of(dashboard, harvest)),
        every_(parse_grafana_interval(dashboard["refresh"].text()).or_else([&] { return options.every; })),
        variables_(dashboard["templating"]["list"], range_bindings(range_), options, harvest) {
    if (!every_) harvest.note("the dashboard has no refresh period, so its queries count as asked once: see --every");
  }

  void read() {
    read_panels(dashboard_["panels"].items(), {});
    read_panels(dashboard_["rows"].items(), {});
  }

 private:
  // A row that is open does not hold its panels: they follow it.
  void read_panels(const std::vector<Node>& panels, const Bindings& outer) {
    std::vector<Bindings> of_row{outer};
    for (const Node panel : panels) {
      // Old versions saved the copies of a repeated panel too.
      if (panel["repeatPanelId"] || panel["repeatRowId"]) continue;
      if (panel["type"].text() == "row") {
        of_row = repeats_of(panel, outer);
        for (const Bindings& bindings : of_row) read_panels(panel["panels"].items(), bindings);
        continue;
      }
      for (const Bindings& of_this_row : of_row) {
        for (const Bindings& bindings : repeats_of(panel, of_this_row)) read_panel(panel, bindings);
      }
    }
  }

  std::vector<Bindings> repeats_of(Node panel, const Bindings& outer) {
    const std::string name = panel["repeat"].text();
    std::vector<Bindings> repeats;
    for (const std::string& value : variables_.selected(name)) repeats.emplace_back(outer)[name] = value;
    if (repeats.empty()) repeats.push_back(outer);
    panels_ += repeats.size();
    if (panels_ > kMostPanels) fail(ErrorCode::TooLarge, "it has more than 100,000 panels");
    return repeats;
  }

  void read_panel(Node panel, const Bindings& bindings) {
    read_panels(panel["panels"].items(), bindings);
    if (const Node shared = panel["libraryPanel"]; shared && panel["targets"].items().empty()) {
      const Node model = dashboard_["__elements"][shared["uid"].text()]["model"];
      if (!model) {
        return harvest_.skip(name_of(shared["name"].text()),
                             "it is a library panel; export the dashboard for sharing externally to include it");
      }
      panel = model;
    }
    const std::vector<Node> targets = panel["targets"].items();
    for (const Node target : targets) {
      const std::string title = panel["title"].text().empty() ? "panel " + panel["id"].text() : panel["title"].text();
      const std::string name = name_of(targets.size() > 1 ? title + " / " + target["refId"].text() : title);
      const Result<void> read = attempt([&] { read_target(name, panel, target, bindings); });
      if (!read && read.error().code == ErrorCode::Unavailable) throw Failure(read.error());
      if (!read) harvest_.skip(name, read.error().message);
    }
  }

  std::string name_of(const std::string& panel) const {
    const std::string title = dashboard_["title"].text();
    return title.empty() ? panel : title + " / " + panel;
  }

  // Empty if the file gives only a name, which only Grafana can look up.
  std::string source_type(Node panel, Node target) const {
    for (const Node source : {target["datasource"], panel["datasource"]}) {
      const std::string reference = source.is_mapping() ? source["uid"].text() : source.text();
      if (reference == "-- Mixed --") continue;
      if (std::string type = source["type"].text(); !type.empty()) return type;
      if (std::string type = variables_.source_type(reference); !type.empty()) return type;
      for (const Node input : dashboard_["__inputs"].items()) {
        if (reference == "${" + input["name"].text() + "}") return input["pluginId"].text();
      }
    }
    return "";
  }

  planner::Language language_of(Node panel, Node target) const {
    const std::string type = source_type(panel, target);
    if (type.contains("victoriametrics") && !type.contains("logs")) return planner::Language::MetricsQL;
    if (type.empty() || type.contains("prometheus")) return planner::Language::PromQL;
    fail(ErrorCode::Unsupported, "its data source is " + type);
  }

  // Nothing if it is unset, or follows the step.
  std::optional<Millis> least_step_of(Node setting, const Bindings& bindings) {
    const std::string text = variables_.expand(setting.text(), bindings);
    if (text.empty() || text.contains("__")) return std::nullopt;
    const std::optional<Millis> step = parse_grafana_interval(text);
    if (!step) harvest_.note(fmt::format("the interval '{}' is not a duration, and is ignored", text));
    return step;
  }

  Millis panel_range(Node panel, const Bindings& bindings) {
    const std::string own = variables_.expand(panel["timeFrom"].text(), bindings);
    if (own.empty()) return range_;
    const std::optional<Millis> span = span_between(own.starts_with("now") ? own : "now-" + own, "now");
    if (!span) fail(ErrorCode::InvalidArgument, fmt::format("its relative time, '{}', is not a range", own));
    return *span;
  }

  void read_target(const std::string& name, Node panel, Node target, Bindings bindings) {
    const planner::Language language = language_of(panel, target);
    if (target["hide"].is_true()) fail(ErrorCode::Unsupported, "it is hidden");
    if (target["expr"].text().empty()) fail(ErrorCode::Unsupported, "it has no PromQL");

    const Millis range = panel_range(panel, bindings);
    const double columns = panel["gridPos"]["w"].number_or(2 * panel["span"].number_or(6));
    const double points = panel["maxDataPoints"].number_or(kScreenPixels * columns / kGridColumns);
    const std::optional<Millis> least = least_step_of(target["interval"], bindings);
    const Millis interval =
        grafana_step(range, points, least_step_of(panel["interval"], bindings).value_or(scrape_interval_));
    const Millis scrape = least.value_or(scrape_interval_);
    const Millis rate_interval = std::max(interval + scrape, 4 * scrape);
    const auto factor = static_cast<Millis>(std::clamp(target["intervalFactor"].number_or(1), 1.0, 100.0));
    const Millis step = target["interval"].text().contains("__rate_interval")
                            ? rate_interval
                            : factor * (least ? grafana_step(range, points, *least) : interval);
    bindings.merge(range_bindings(range));
    bindings.insert({{"__interval", in_one_unit(step)},
                     {"__interval_ms", fmt::to_string(step)},
                     {"__rate_interval", format_duration(rate_interval)},
                     {"__rate_interval_ms", fmt::to_string(rate_interval)}});

    planner::WorkloadQuery query{.name = name,
                                 .language = language,
                                 .text = variables_.expand(target["expr"].text(), bindings),
                                 .every = every_};
    require_expanded(query.text);
    if (target["instant"].is_true()) harvest_.add(query);
    if (target["instant"].is_true() && !target["range"].is_true()) return;
    query.range = range;
    query.step = step;
    harvest_.add(std::move(query));
  }

  Node dashboard_;
  Harvest& harvest_;
  Millis scrape_interval_;
  Millis range_;
  std::optional<Millis> every_;
  Variables variables_;
  std::size_t panels_ = 0;
};

}  // namespace

bool is_dashboard(Node document) {
  return document["panels"].is_list() || document["rows"].is_list() || (document["elements"] && document["layout"]);
}

void read_dashboard(Node dashboard, const Options& options, Harvest& harvest) {
  if (!dashboard["layout"] || dashboard["panels"]) return Dashboard(dashboard, options, harvest).read();
  const boost::json::value classic = as_classic_dashboard(dashboard);
  Dashboard(Node(classic), options, harvest).read();
}

}  // namespace precis::importer
