#include <absl/strings/numbers.h>

#include "cli/upstream_flags.h"
#include "server/verify.h"
#include "server/workload_file.h"

namespace precis::cli {
namespace {

using server::VerifyOptions;

std::optional<Time> parse_unix_time(const std::string& text) {
  std::uint32_t seconds = 0;
  return absl::SimpleAtoi(text, &seconds) ? std::optional(seconds * kSecond) : std::nullopt;
}

void add_verify_flags(CLI::App& verify, VerifyOptions& options) {
  add_upstream_flags(verify, options.upstream, "The server to compare with")->required();
  add_header_flag(verify, options.headers);
  add_parsed(verify, "--at", options.end, parse_unix_time, "a time in whole seconds since 1970",
             "When each query's last refresh ends; by default, a minute ago")
      ->type_name("SECONDS");
  add_duration(verify, "--allowed-lateness", options.allowed_lateness, "As for serve");
}

const Command kVerify("verify", "Compare precis with the upstream: agreement and speed-up for each query",
                      [](CLI::App& flags) -> Action {
                        const auto options = std::make_shared<VerifyOptions>();
                        const auto path = std::make_shared<std::string>();
                        add_verify_flags(flags, *options);
                        flags.add_option("WORKLOAD", *path, "The queries, as YAML or JSON")->required();
                        return [options, path] {
                          const auto read = [&] { return server::read_workload_file(*path); };
                          return attempt([&] { server::verify(server::from_workload(*path, read), *options); });
                        };
                      });

}  // namespace
}  // namespace precis::cli
