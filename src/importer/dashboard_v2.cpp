#include "importer/dashboard_v2.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "base/error.h"

namespace precis::importer {
namespace {

boost::json::object object_of(Node node) {
  return node.is_mapping() ? node.copy().get_object() : boost::json::object();
}

boost::json::object classic_panel(Node element) {
  const Node data = element["spec"]["data"]["spec"];
  boost::json::object panel = object_of(data["queryOptions"]);
  panel["title"] = element["spec"]["title"].copy();
  panel["libraryPanel"] = element["spec"]["libraryPanel"].copy();
  boost::json::array& targets = panel["targets"].emplace_array();
  for (const Node entry : data["queries"].items()) {
    const Node query = entry["spec"]["query"];
    boost::json::object target = object_of(query["spec"]);
    target["refId"] = entry["spec"]["refId"].copy();
    target["hide"] = entry["spec"]["hidden"].copy();
    target["datasource"].emplace_object()["type"] = query[query["group"] ? "group" : "kind"].copy();
    targets.emplace_back(std::move(target));
  }
  return panel;
}

// Rows, tabs and grids nest freely. Each becomes a panel that holds others, and carries its width and its repeat.
void add_classic_panels(Node layout, Node elements, std::size_t& parts_left, boost::json::array& panels) {
  const Node spec = layout["spec"];
  const Node element = elements[spec["element"]["name"].text()];
  boost::json::object panel = classic_panel(element);
  panel["repeat"] = spec["repeat"]["value"].copy();
  panel["gridPos"].emplace_object()["w"] = spec["width"].copy();
  boost::json::array& inside = panel["panels"].emplace_array();
  if (parts_left-- == 0) fail(ErrorCode::TooLarge, "its layout has more than 10,000 parts");
  if (spec["layout"]) add_classic_panels(spec["layout"], elements, parts_left, inside);
  for (const char* list : {"rows", "tabs", "items"}) {
    for (const Node part : spec[list].items()) add_classic_panels(part, elements, parts_left, inside);
  }
  panels.emplace_back(std::move(panel));
}

}  // namespace

boost::json::value as_classic_dashboard(Node dashboard) {
  boost::json::object classic;
  classic["title"] = dashboard["title"].copy();
  classic["time"] = dashboard["timeSettings"].copy();
  classic["refresh"] = dashboard["timeSettings"]["autoRefresh"].copy();
  std::size_t parts_left = 10'000;
  add_classic_panels(dashboard["layout"], dashboard["elements"], parts_left, classic["panels"].emplace_array());
  boost::json::array& variables = classic["templating"].emplace_object()["list"].emplace_array();
  for (const Node declared : dashboard["variables"].items()) {
    boost::json::object variable = object_of(declared["spec"]);
    const std::string kind = absl::AsciiStrToLower(absl::StripSuffix(declared["kind"].text(), "Variable"));
    variable["type"] = kind == "text" ? "textbox" : kind;
    if (const Node query = declared["spec"]["query"]["spec"]) {
      variable["query"] = query[query["query"] ? "query" : "__legacyStringValue"].copy();
    }
    variables.emplace_back(std::move(variable));
  }
  return classic;
}

}  // namespace precis::importer
