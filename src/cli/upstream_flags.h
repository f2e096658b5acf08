#pragma once

#include <re2/re2.h>

#include "cli/command.h"
#include "http/client.h"

namespace precis::cli {

// Returns the flag of the URL.
inline CLI::Option* add_upstream_flags(CLI::App& command, http::ClientOptions& upstream, const std::string& help) {
  CLI::Option* url = command.add_option("--upstream", upstream.url, help)->type_name("URL");
  command.add_option("--upstream-ca-file", upstream.ca_file, "Trust these certificate authorities, not the system's")
      ->type_name("FILE")
      ->needs(url);
  return url;
}

inline void add_header_flag(CLI::App& command, http::Headers& headers) {
  const auto add = [&headers](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      std::string name;
      std::string value;
      if (!RE2::FullMatch(text, R"(([\w-]+): *([ -~]*))", &name, &value)) {
        throw CLI::ValidationError("--header", "it must be 'Name: value', on one line");
      }
      headers.add(name, value);
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--header", add, "Sent with every request, such as a tenant or a credential; may be repeated")
      ->type_name("'NAME: VALUE'")
      ->allow_extra_args(false);
}

}  // namespace precis::cli
