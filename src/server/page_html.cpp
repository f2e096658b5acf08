#include "server/page_html.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <openssl/sha.h>

#include <array>

namespace precis::server {

std::string page_html(std::string_view start) {
  // The browser runs the one script with this digest, so no text that reached the markup could run.
  std::array<char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(kPageScript.data()), kPageScript.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::StrReplaceAll(kPageMarkup, {{"@DIGEST@", absl::Base64Escape({digest.data(), digest.size()})},
                                           {"<!-- style -->", "<style>" + std::string(kPageStyle) + "</style>"},
                                           {"<!-- script -->", "<script>" + std::string(kPageScript) + "</script>"},
                                           {"\"@START@\"", absl::StrReplaceAll(start, {{"<", "\\u003c"}})}});
}

}  // namespace precis::server
