#pragma once

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>
#include <span>

#include "base/error.h"
#include "base/size.h"
#include "base/time.h"

// Reads the YAML that users write. Each error names the line.
namespace precis::planner {

using Names = std::span<const std::string_view>;

[[noreturn]] inline void refuse(const YAML::Node& where, const std::string& cause) {
  fail(ErrorCode::InvalidArgument, fmt::format("line {}: {}", std::max(where.Mark().line, 0) + 1, cause));
}

// A mapping whose keys are all known. Each reader gives nothing for a key that is absent or empty.
class Section {
 public:
  // For one whose keys are the user's own.
  explicit Section(const YAML::Node& node) : node_(node) {}
  Section(const YAML::Node& node, std::string_view name, const std::vector<std::string_view>& keys) : node_(node) {
    if (!node.IsMap()) refuse(node, fmt::format("{} must be a mapping, with keys of: {}", name, fmt::join(keys, ", ")));
    std::set<std::string> seen;
    for (const auto& entry : node) {
      const std::string& key = entry.first.Scalar();
      if (!std::ranges::contains(keys, key)) {
        refuse(entry.first, fmt::format("unknown key '{}' in {}; known are: {}", key, name, fmt::join(keys, ", ")));
      }
      if (!seen.insert(key).second) refuse(entry.first, fmt::format("'{}' is given twice in {}", key, name));
    }
  }

  std::optional<YAML::Node> child(const char* key) const {
    const YAML::Node value = node_[key];
    return value && !value.IsNull() ? std::optional(value) : std::nullopt;
  }

  std::optional<std::string> text(const char* key) const {
    return read(key, "text", [](const YAML::Node& value) { return std::optional(value.Scalar()); });
  }

  std::optional<Millis> duration(const char* key) const {
    return read(key, "a duration such as 30s or 1h30m", [](const YAML::Node& value) {
      const std::optional<Millis> span = parse_duration(value.Scalar());
      return span > 0 ? span : std::nullopt;
    });
  }

  std::optional<std::uint64_t> size(const char* key) const {
    return read(key, "a size such as 4GiB", [](const YAML::Node& value) { return parse_size(value.Scalar()); });
  }

  std::optional<double> positive(const char* key) const {
    return read(key, "a positive number", [](const YAML::Node& value) {
      double number = 0;
      const bool valid = absl::SimpleAtod(value.Scalar(), &number) && number > 0 && number < 1e15;
      return valid ? std::optional(number) : std::nullopt;
    });
  }

  std::optional<double> price(const char* key) const {
    return read(key, "zero or a positive number", [](const YAML::Node& value) {
      double number = 0;
      const bool valid = absl::SimpleAtod(value.Scalar(), &number) && number >= 0 && number < 1e15;
      return valid ? std::optional(number) : std::nullopt;
    });
  }

  std::optional<bool> flag(const char* key) const {
    return read(key, "true or false", [](const YAML::Node& value) {
      bool set = false;
      return YAML::convert<bool>::decode(value, set) ? std::optional(set) : std::nullopt;
    });
  }

  template <class Enum>
  std::optional<Enum> one_of(const char* key, Names names) const {
    return read(key, fmt::format("one of {}", fmt::join(names, ", ")), [&](const YAML::Node& value) {
      const auto found = std::ranges::find(names, value.Scalar());
      return found != names.end() ? std::optional(static_cast<Enum>(found - names.begin())) : std::nullopt;
    });
  }

  // `parse` gives nothing for a value that is not as expected.
  template <class Parse>
  std::invoke_result_t<Parse, YAML::Node> read(const char* key, std::string_view expected, Parse parse) const {
    const std::optional<YAML::Node> value = child(key);
    if (!value) return std::nullopt;
    if (!value->IsScalar()) refuse(*value, fmt::format("'{}' must be {}, not a list or a mapping", key, expected));
    auto parsed = parse(*value);
    if (!parsed) refuse(*value, fmt::format("'{}' must be {}, not '{}'", key, expected, value->Scalar()));
    return parsed;
  }

 private:
  YAML::Node node_;
};

// Gives the text's one document to `read`, or a null node if there is none.
template <class Read>
auto read_document(const std::string& text, std::string_view name, Read read) {
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) refuse(documents[1], fmt::format("a second document begins here; {} is one", name));
    return read(documents.empty() ? YAML::Node() : documents.front());
  } catch (const YAML::Exception& error) {
    fail(ErrorCode::InvalidArgument, fmt::format("line {}: {}", error.mark.line + 1, error.msg));
  }
}

}  // namespace precis::planner
