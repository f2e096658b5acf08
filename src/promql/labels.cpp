#include "promql/labels.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "base/error.h"

namespace precis::promql {

bool is_plain_label_name(std::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name.front()) &&
         std::ranges::all_of(name, [](char letter) { return letter == '_' || absl::ascii_isalnum(letter); });
}

bool is_supported_label(std::string_view name, std::string_view value) {
  return !name.empty() && name != "__type__" && name != "__unit__" && !name.contains('\0') && !value.contains('\0');
}

Labels Labels::from_bytes(std::string_view bytes) {
  if (std::ranges::count(bytes, '\0') % 2 != 0 || !(bytes.empty() || bytes.ends_with('\0'))) {
    fail(ErrorCode::Corrupt, "a set of labels is malformed");
  }
  Labels labels;
  labels.bytes_ = bytes;
  return labels;
}

std::string_view Labels::get(std::string_view name) const {
  for (const Label label : *this) {
    if (label.name == name) return label.value;
  }
  return {};
}

Labels Labels::with(std::string_view name, std::string_view value) const {
  Iterator place = begin();
  while (place != end() && (*place).name < name) ++place;
  const auto offset_of = [&](Iterator at) { return static_cast<std::size_t>(at.data() - bytes_.data()); };
  const std::string_view before = bytes().substr(0, offset_of(place));
  if (place != end() && (*place).name == name) ++place;
  const std::string_view after = bytes().substr(offset_of(place));

  Labels changed;
  changed.bytes_.reserve(before.size() + (value.empty() ? 0 : name.size() + value.size() + 2) + after.size());
  changed.bytes_ += before;
  changed.append(name, value);
  changed.bytes_ += after;
  return changed;
}

}  // namespace precis::promql
