#include "metrics/query_reply.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <boost/json/serialize.hpp>

#include <cmath>
#include <map>

#include "metrics/json_reply.h"
#include "metrics/reply.h"

namespace precis::metrics {
namespace {

namespace json = boost::json;
using Point = QueryReply::Point;

Point point_of(const json::value& pair) {
  const auto time = pair.at(0).to_number<double>();
  if (!(std::abs(time) < seconds(kLatest))) fail(ErrorCode::Corrupt, "a reply holds a time that cannot be");
  return {std::llround(time * 1000), json::serialize(pair.at(1))};
}

QueryReply::Series series_of(const json::value& object) {
  QueryReply::Series series{labels_of(object.at("metric"))};
  for (const auto& [key, value] : object.as_object()) {
    if (key == "value" || key == "histogram") series.points.push_back(point_of(value));
    if (key != "values" && key != "histograms") continue;
    for (const json::value& pair : value.as_array()) series.points.push_back(point_of(pair));
  }
  if (!std::ranges::is_sorted(series.points, {}, &Point::time)) std::ranges::sort(series.points, {}, &Point::time);
  return series;
}

class Index {
 public:
  explicit Index(const QueryReply& reply) {
    for (const auto& [labels, points] : reply.series) points_[labels.bytes()] = points;
  }

  // Empty where there is no point.
  std::string_view at(const promql::Labels& labels, Time time) const {
    const auto series = points_.find(labels.bytes());
    if (series == points_.end()) return {};
    const auto point = std::ranges::lower_bound(series->second, time, {}, &Point::time);
    return point != series->second.end() && point->time == time ? point->json : std::string_view{};
  }

 private:
  std::map<std::string_view, std::span<const Point>> points_;
};

// Of an annotation that several places raise, the upstream names any one.
std::vector<std::string_view> annotations_of(const QueryReply& reply) {
  std::vector<std::string_view> texts;
  for (const auto* list : {&reply.warnings, &reply.infos}) {
    for (const std::string_view text : *list) {
      if (!text.starts_with("precis:")) texts.push_back(text.substr(0, text.rfind(" (")));
    }
  }
  return texts;
}

}  // namespace

double Point::number() const {
  double value = 0;
  return json.size() > 2 && absl::SimpleAtod(std::string_view(json).substr(1, json.size() - 2), &value) ? value
                                                                                                        : std::nan("");
}

void QueryReply::require_whole() const {
  const auto is_engines = [](const std::string& text) { return text.starts_with("PromQL "); };
  if (is_marked_partial || !std::ranges::all_of(warnings, is_engines)) {
    fail(ErrorCode::Unsupported, "the upstream's answer may be partial");
  }
}

QueryReply parse_query_reply(std::string_view body) {
  return read_json(body, [](const json::value& document) {
    QueryReply reply{.result_type = std::string(document.at("data").at("resultType").as_string()),
                     .warnings = texts_of(document, "warnings"),
                     .infos = texts_of(document, "infos")};
    std::ranges::sort(reply.warnings);
    std::ranges::sort(reply.infos);
    const json::value* partial = document.as_object().if_contains("isPartial");
    reply.is_marked_partial = partial != nullptr && partial->as_bool();
    const json::value& result = document.at("data").at("result");
    if (reply.result_type == "scalar" || reply.result_type == "string") {
      reply.series.push_back({{}, {point_of(result)}});
    } else if (!result.is_null()) {
      for (const json::value& series : result.as_array()) reply.series.push_back(series_of(series));
    }
    return reply;
  });
}

bool is_same_value(std::string_view left, std::string_view right, double tolerance) {
  if (left == right) return true;
  // Every number that is computed stands between quotes.
  const auto is_close = [&](std::string_view one, std::string_view other) {
    double first = 0;
    double second = 0;
    return one == other || (absl::SimpleAtod(one, &first) && absl::SimpleAtod(other, &second) &&
                            std::isfinite(second) && std::abs(first - second) <= tolerance * std::abs(second));
  };
  const std::vector<std::string_view> left_parts = absl::StrSplit(left, '"');
  const std::vector<std::string_view> right_parts = absl::StrSplit(right, '"');
  return std::ranges::equal(left_parts, right_parts, is_close);
}

std::optional<std::string> difference(const QueryReply& ours, const QueryReply& theirs, const QueryReply* theirs_again,
                                      double tolerance) {
  if (ours.result_type != theirs.result_type) {
    return fmt::format("the result is a {}, not a {}", ours.result_type, theirs.result_type);
  }
  const QueryReply& later = theirs_again != nullptr ? *theirs_again : theirs;
  const Index got(ours);
  const Index wanted(theirs);
  const Index wanted_later(later);
  for (const QueryReply* reply : {&theirs, &ours}) {
    for (const auto& [labels, points] : reply->series) {
      for (const Point& point : points) {
        const std::string_view own = got.at(labels, point.time);
        const std::string_view other = wanted.at(labels, point.time);
        if (is_same_value(own, other, tolerance) || !is_same_value(wanted_later.at(labels, point.time), other))
          continue;
        const auto shown = [](std::string_view json) { return json.empty() ? "no value" : json; };
        return fmt::format("{}}} has {} at {}, not {}", series_head(labels), shown(own), time_text(point.time),
                           shown(other));
      }
    }
  }
  if (annotations_of(ours) == annotations_of(theirs) || annotations_of(later) != annotations_of(theirs))
    return std::nullopt;
  return "the warnings or infos differ";
}

}  // namespace precis::metrics
