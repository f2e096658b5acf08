#include "importer/import.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>

#include <fstream>

#include "base/file.h"
#include "base/whole_text.h"
#include "importer/readers.h"

namespace precis::importer {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Finds dashboards and rules inside whatever wraps them.
class Unwrapper {
 public:
  Unwrapper(const Options& options, Harvest& harvest) : options_(options), harvest_(harvest) {}

  // Says whether it found any.
  bool read_text(const std::string& text) {
    const std::vector<boost::json::value> documents = parse_documents(text);
    return read_all(std::vector<Node>(documents.begin(), documents.end()));
  }

 private:
  bool read_all(const std::vector<Node>& documents) {
    bool found = false;
    for (const Node document : documents) {
      const bool is_known = read(document);
      if (!is_known && documents.size() > 1) {
        const std::string name = document["kind"].text() + " " + document["metadata"]["name"].text();
        harvest_.skip(name == " " ? "a document" : name, "it holds no dashboard and no rules");
      }
      found |= is_known;
    }
    return found;
  }

  bool read(Node document) {
    const std::string kind = document["kind"].text();
    if (is_dashboard(document)) {
      read_dashboard(document, options_, harvest_);
      return true;
    }
    if (const Node groups = (document["spec"] ? document["spec"] : document)["groups"]; groups.is_list()) {
      const auto language = kind == "VMRule" ? planner::Language::MetricsQL : planner::Language::PromQL;
      read_rule_groups(groups, language, options_, harvest_);
      return true;
    }
    if (kind == "ConfigMap") return read_embedded(document["data"]);
    if (kind == "GrafanaDashboard") return read_text(document["spec"]["json"].text());
    if (document.is_list()) return read_all(document.items());
    for (const char* wrapper : {"dashboard", "items", "spec"}) {
      if (document[wrapper]) return read(document[wrapper]);
    }
    return false;
  }

  bool read_embedded(Node files) {
    bool found = false;
    for (const auto& [name, content] : files.fields()) {
      const Result<bool> read = attempt([&] { return read_text(content.text()); });
      if (!read && read.error().code != ErrorCode::InvalidArgument) throw Failure(read.error());
      if (read != true) harvest_.skip(name, read ? "it holds no dashboard and no rules" : read.error().message);
      found |= read == true;
    }
    return found;
  }

  const Options& options_;
  Harvest& harvest_;
};

// The text of an SQL script, which is read once all tables are known.
std::optional<std::string> read_file(const std::string& path, const Options& options, Harvest& harvest) {
  std::ifstream file(path, std::ios::binary);
  // A query log may be far larger than memory, so its first line decides.
  std::string text;
  while (text.size() < kWholeTextBytes && file.peek() != EOF) {
    text.push_back(static_cast<char>(file.get()));
    if (text == kByteOrderMark) text.clear();
    if (text.ends_with('\n') && (text.size() > 1000 || !absl::StripAsciiWhitespace(text).empty())) break;
  }
  if (is_query_log(text)) {
    read_query_log(text, file, options, harvest);
    return std::nullopt;
  }
  text = whole_text(file, std::move(text));
  if (absl::EndsWithIgnoreCase(path, ".sql")) {
    read_sql_tables(text, harvest);
    return text;
  }
  if (!Unwrapper(options, harvest).read_text(text)) {
    fail(ErrorCode::InvalidArgument,
         "it is not a Grafana dashboard, a rule file, a PrometheusRule or a query log, and its name does not end in "
         ".sql");
  }
  return std::nullopt;
}

}  // namespace

std::string import_files(const Options& options, const Tell& tell) {
  Harvest harvest(tell);
  const auto within = [&](const std::string& path, auto work) {
    harvest.begin(path);
    if (const Result<void> done = attempt(work); !done) fail(done.error().code, path + ": " + done.error().message);
  };
  if (!options.data_folder.empty()) within(options.data_folder, [&] { read_catalog(options.data_folder, harvest); });
  std::vector<std::pair<std::string, std::string>> scripts;
  for (const std::string& path : options.files) {
    within(path, [&] {
      if (std::optional<std::string> script = read_file(path, options, harvest)) scripts.emplace_back(path, *script);
    });
  }
  for (const auto& [path, script] : scripts) {
    within(path, [&] { read_sql_queries(script, Path(path).stem(), options, harvest); });
  }
  return harvest.finish();
}

}  // namespace precis::importer
