#include "importer/variable_query.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>
#include <boost/json/parse.hpp>

#include <algorithm>
#include <set>

#include "importer/document.h"

namespace precis::importer {
namespace {

constexpr std::size_t kLargestReply = 64 << 20;

boost::json::value get_data(const std::string& path, const http::Form& form, const Options& options) {
  const Cancellation patience = Cancellation().within(std::chrono::seconds(30));
  const http::Client client(options.upstream);
  http::Response reply =
      client.send({.target = path + '?' + http::encode_form(form), .headers = options.headers}, patience);
  if (!reply.body.gather(kLargestReply)) fail(ErrorCode::TooLarge, "the upstream's reply is larger than 64 MiB");
  boost::system::error_code ignored;
  const boost::json::value body = boost::json::parse(reply.body.start, ignored);
  if (reply.status == 400 || reply.status == 422) fail(ErrorCode::InvalidArgument, Node(body)["error"].text());
  if (reply.status != 200) fail(ErrorCode::Unavailable, fmt::format("it answered {} to {}", reply.status, path));
  return Node(body)["data"].copy();
}

std::vector<std::string> label_values(const std::string& label, const std::string& selector, const Options& options) {
  // Series that ended long ago are no use to a dashboard that is open now.
  http::Form form{{"start", fmt::to_string((wall_time() - kHour) / kSecond)}};
  if (!selector.empty()) form.emplace_back("match[]", selector);
  const boost::json::value data = get_data("/api/v1/label/" + label + "/values", form, options);
  std::vector<std::string> values;
  for (const Node value : Node(data).items()) values.push_back(value.text());
  return values;
}

// Each as name{label="value", ...} value time, for the variable's regex to pick from.
std::vector<std::string> query_result(const std::string& query, const Options& options) {
  const boost::json::value data = get_data("/api/v1/query", {{"query", query}}, options);
  std::vector<std::string> lines;
  for (const Node series : Node(data)["result"].items()) {
    std::vector<std::string> labels;
    for (const auto& [name, value] : series["metric"].fields()) {
      if (name != "__name__") labels.push_back(fmt::format("{}=\"{}\"", name, value.text()));
    }
    const std::vector<Node> point = series["value"].items();
    lines.push_back(fmt::format("{}{{{}}} {} {}", series["metric"]["__name__"].text(), fmt::join(labels, ", "),
                                point.empty() ? "" : point.back().text(), wall_time()));
  }
  return lines;
}

// Those that match, cut down to the group named `value`, or else to the first.
std::vector<std::string> picked(const std::vector<std::string>& texts, std::string regex) {
  std::string flags;
  if (!regex.empty() && !RE2::FullMatch(std::string(regex), "/(.*)/([gimsy]*)", &regex, &flags)) {
    regex = "^" + regex + "$";
  }
  const RE2 pattern((flags.contains('i') ? "(?i)" : "") + regex, RE2::Quiet);
  if (!pattern.ok()) fail(ErrorCode::Unsupported, "precis cannot read its regex: " + pattern.error());
  const auto named = pattern.NamedCapturingGroups().find("value");
  const int group =
      named != pattern.NamedCapturingGroups().end() ? named->second : std::min(pattern.NumberOfCapturingGroups(), 1);
  std::vector<std::string_view> parts(static_cast<std::size_t>(group) + 1);
  std::set<std::string_view> seen;
  std::vector<std::string> values;
  for (const std::string& text : texts) {
    if (!pattern.Match(text, 0, text.size(), RE2::UNANCHORED, parts.data(), group + 1)) continue;
    const std::string_view value = group == 0 ? text : parts.back();
    if (seen.insert(value).second) values.emplace_back(value);
  }
  return values;
}

std::vector<std::string> listed_by(const std::string& query, const Options& options) {
  std::string argument;
  std::string label;
  if (RE2::FullMatch(query, R"((?s)\s*label_values\((?:(.+),)?\s*(\w+)\s*\)\s*)", &argument, &label)) {
    return label_values(label, argument, options);
  }
  if (RE2::FullMatch(query, R"((?s)\s*query_result\((.+)\)\s*)", &argument)) return query_result(argument, options);
  if (RE2::FullMatch(query, R"(\s*metrics\((.+)\)\s*)", &argument)) {
    return picked(label_values("__name__", "", options), "/(?:" + argument + ")/");
  }
  fail(ErrorCode::Unsupported, "its query is not label_values, query_result or metrics");
}

}  // namespace

Result<std::vector<std::string>> ask_for_choices(const std::string& query, const std::string& regex,
                                                 const std::string& order, const Options& options) {
  Result<std::vector<std::string>> values = attempt([&] { return picked(listed_by(query, options), regex); });
  if (!values && (values.error().code == ErrorCode::Unavailable || values.error().code == ErrorCode::Corrupt)) {
    fail(ErrorCode::Unavailable, "cannot ask the upstream for a variable's values: " + values.error().message);
  }
  if (values && (order == "1" || order == "alphabeticalAsc")) std::ranges::sort(*values);
  if (values && (order == "2" || order == "alphabeticalDesc")) std::ranges::sort(*values, std::greater());
  return values;
}

}  // namespace precis::importer
