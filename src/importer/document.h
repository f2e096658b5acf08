#pragma once

#include <boost/json/value.hpp>

#include <string>
#include <vector>

namespace precis::importer {

// A part of a JSON or YAML document, read leniently: whatever is absent or of another type is empty.
class Node {
 public:
  Node() = default;
  explicit Node(const boost::json::value& value) : value_(&value) {}

  explicit operator bool() const { return value_ != nullptr && !value_->is_null(); }
  bool is_list() const { return *this && value_->is_array(); }
  bool is_mapping() const { return *this && value_->is_object(); }

  Node operator[](std::string_view key) const;
  std::vector<Node> items() const;
  std::vector<std::pair<std::string, Node>> fields() const;
  // Of any scalar, since YAML does not tell them apart.
  std::string text() const;
  bool is_true() const { return text() == "true"; }
  double number_or(double fallback) const;
  boost::json::value copy() const { return *this ? *value_ : nullptr; }

 private:
  const boost::json::value* value_ = nullptr;
};

// One for JSON, and any number for YAML. Fails, naming the line, on what is neither.
std::vector<boost::json::value> parse_documents(const std::string& text);

}  // namespace precis::importer
