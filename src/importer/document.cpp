#include "importer/document.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <yaml-cpp/yaml.h>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/error.h"

namespace precis::importer {
namespace {

constexpr std::size_t kDeepest = 200;

// Aliases let a short text stand for a huge tree, so each part is paid for from `bytes_left`.
boost::json::value from_yaml(const YAML::Node& node, std::size_t depth, std::int64_t& bytes_left) {
  bytes_left -= 16 + std::ssize(node.Scalar());
  if (depth > kDeepest || bytes_left < 0) fail(ErrorCode::TooLarge, "it nests too deep, or its aliases expand too far");
  if (node.IsScalar()) return boost::json::string(node.Scalar());
  if (node.IsSequence()) {
    boost::json::array items;
    for (const auto& item : node) items.push_back(from_yaml(item, depth + 1, bytes_left));
    return items;
  }
  if (!node.IsMap()) return nullptr;
  boost::json::object fields;
  for (const auto& field : node) {
    const std::string& key = field.first.Scalar();
    bytes_left -= std::ssize(key);
    if (!fields.emplace(key, from_yaml(field.second, depth + 1, bytes_left)).second) {
      fail(ErrorCode::InvalidArgument, fmt::format("line {}: '{}' is given twice", field.first.Mark().line + 1, key));
    }
  }
  if (const boost::json::value* const merged = fields.if_contains("<<")) {
    const boost::json::array bases = merged->is_array() ? merged->get_array() : boost::json::array(1, *merged);
    for (const boost::json::value& base : bases) {
      for (const auto& [key, value] : Node(base).fields()) fields.emplace(key, value.copy());
    }
  }
  return fields;
}

}  // namespace

Node Node::operator[](std::string_view key) const {
  const boost::json::value* const found = is_mapping() ? value_->get_object().if_contains(key) : nullptr;
  return found != nullptr ? Node(*found) : Node();
}

std::vector<Node> Node::items() const {
  if (!is_list()) return {};
  return std::vector<Node>(value_->get_array().begin(), value_->get_array().end());
}

std::vector<std::pair<std::string, Node>> Node::fields() const {
  std::vector<std::pair<std::string, Node>> fields;
  if (!is_mapping()) return fields;
  for (const auto& field : value_->get_object()) fields.emplace_back(field.key(), Node(field.value()));
  return fields;
}

std::string Node::text() const {
  if (!*this || value_->is_structured()) return "";
  if (value_->is_double()) return fmt::to_string(value_->get_double());
  return value_->is_string() ? std::string(value_->get_string()) : serialize(*value_);
}

double Node::number_or(double fallback) const {
  double number = 0;
  return absl::SimpleAtod(text(), &number) && number > 0 && number < 1e9 ? number : fallback;
}

std::vector<boost::json::value> parse_documents(const std::string& text) try {
  std::vector<boost::json::value> documents;
  boost::system::error_code not_json;
  documents.push_back(boost::json::parse(text, not_json, {}, {.max_depth = kDeepest}));
  if (!not_json) return documents;
  documents.clear();
  std::int64_t bytes_left = (16 << 20) + (16 * std::ssize(text));
  for (const YAML::Node& document : YAML::LoadAll(text)) {
    if (!document.IsNull()) documents.push_back(from_yaml(document, 0, bytes_left));
  }
  return documents;
} catch (const YAML::Exception& error) {
  fail(ErrorCode::InvalidArgument, fmt::format("line {}: {}", error.mark.line + 1, error.msg));
}

}  // namespace precis::importer
