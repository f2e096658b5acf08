#include "http/message.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <boost/url/decode_view.hpp>
#include <boost/url/encode.hpp>
#include <boost/url/pct_string_view.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>

#include <algorithm>

#include "base/error.h"

namespace precis::http {
namespace {

std::string decode(std::string_view encoded) {
  const auto checked = boost::urls::make_pct_string_view(encoded);
  if (!checked) fail(ErrorCode::InvalidArgument, "a parameter has a malformed percent escape");
  return checked->decode({/*space_as_plus=*/true});
}

}  // namespace

void Headers::remove(std::string_view name) {
  std::erase_if(fields_, [&](const Field& field) { return absl::EqualsIgnoreCase(field.first, name); });
}

std::string_view Headers::get(std::string_view name) const {
  const auto found =
      std::ranges::find_if(fields_, [&](const Field& field) { return absl::EqualsIgnoreCase(field.first, name); });
  return found == fields_.end() ? std::string_view{} : found->second;
}

std::string Headers::lines() const {
  std::string text;
  for (const auto& [name, value] : fields_) text.append(name).append(1, ':').append(value).push_back('\n');
  return text;
}

Headers Headers::end_to_end() const {
  Headers kept = *this;
  for (const std::string_view name : absl::StrSplit(get("Connection"), ',')) {
    kept.remove(absl::StripAsciiWhitespace(name));
  }
  for (const std::string_view name : {"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "TE",
                                      "Trailer", "Transfer-Encoding", "Upgrade", "Expect", "Host"}) {
    kept.remove(name);
  }
  return kept;
}

bool Body::gather(std::size_t limit) {
  while (rest && start.size() <= limit) {
    const std::string_view piece = rest();
    start += piece;
    if (piece.empty()) rest = nullptr;
  }
  return !rest;
}

std::string printable(std::string_view text) {
  std::string kept(text.substr(0, 300));
  std::ranges::replace_if(kept, [](unsigned char letter) { return !absl::ascii_isprint(letter); }, '?');
  return kept;
}

Form parse_form(std::string_view encoded) {
  // Servers disagree on whether a semicolon separates parameters.
  if (encoded.contains(';')) fail(ErrorCode::InvalidArgument, "a parameter has an unescaped semicolon");
  Form form;
  for (const std::string_view pair : absl::StrSplit(encoded, '&', absl::SkipEmpty())) {
    const std::pair<std::string_view, std::string_view> sides = absl::StrSplit(pair, absl::MaxSplits('=', 1));
    form.emplace_back(decode(sides.first), decode(sides.second));
  }
  return form;
}

std::string encode_form(const Form& form) {
  std::string encoded;
  for (const auto& [name, value] : form) {
    if (!encoded.empty()) encoded += '&';
    encoded += boost::urls::encode(name, boost::urls::unreserved_chars) + '=' +
               boost::urls::encode(value, boost::urls::unreserved_chars);
  }
  return encoded;
}

}  // namespace precis::http
