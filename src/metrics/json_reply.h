#pragma once

#include <boost/json/monotonic_resource.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/value.hpp>

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "promql/labels.h"

// What the readers of the upstream's JSON share.
namespace precis::metrics {

// Fails if the reply is not JSON of the shape that `read` expects.
template <class Read>
auto read_json(std::string_view reply, Read read) {
  try {
    boost::json::monotonic_resource memory;
    boost::json::parse_options options;
    options.numbers = boost::json::number_precision::precise;
    return read(boost::json::parse(reply, &memory, options));
  } catch (const boost::system::system_error&) {
    fail(ErrorCode::Unsupported, "the upstream is not recognised: a reply is not Prometheus's JSON");
  }
}

inline promql::Labels labels_of(const boost::json::value& object) {
  std::vector<std::pair<std::string_view, std::string_view>> pairs;
  for (const auto& [name, value] : object.as_object()) pairs.emplace_back(name, value.as_string());
  std::ranges::sort(pairs);
  promql::Labels labels;
  for (const auto& [name, value] : pairs) {
    if (name.contains('\0') || value.contains('\0')) fail(ErrorCode::Unsupported, "a series has a binary label");
    labels.append(name, value);
  }
  return labels;
}

// For a series that the engine is to read.
inline promql::Labels stored_labels_of(const boost::json::value& object) {
  promql::Labels labels = labels_of(object);
  for (const auto [name, value] : labels) {
    if (!promql::is_supported_label(name, value)) fail(ErrorCode::Unsupported, "a series has a reserved label");
  }
  return labels;
}

inline std::vector<std::string> texts_of(const boost::json::value& reply, std::string_view key) {
  std::vector<std::string> texts;
  if (const boost::json::value* list = reply.as_object().if_contains(key)) {
    for (const boost::json::value& text : list->as_array()) texts.emplace_back(text.as_string());
  }
  return texts;
}

}  // namespace precis::metrics
