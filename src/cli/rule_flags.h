#pragma once

#include "cli/command.h"
#include "rules/options.h"

namespace precis::cli {

inline void add_rule_flags(CLI::App& serve, rules::Options& options) {
  CLI::Option* files =
      serve.add_option("--rules", options.files, "Prometheus rule files to evaluate, or patterns of them")
          ->type_name("FILE")
          ->group("Rules");
  const auto add = [&](const std::string& flag, auto& target, const std::string& type, const std::string& help) {
    serve.add_option(flag, target, help)->type_name(type)->group("Rules")->needs(files);
  };
  const auto add_span = [&](const std::string& flag, std::optional<Millis>& target, const std::string& by_default,
                            const std::string& help) {
    add_duration(serve, flag, target, help)->default_str(by_default)->group("Rules")->needs(files);
  };
  add_span("--rules-interval", options.interval, "1m", "For a group with no interval");
  add_span("--rules-query-offset", options.query_offset, "0s", "For a group with no query_offset");
  add("--rules-headers-file", options.upstream_headers_file, "FILE",
      "Lines of 'Name: value' that rules send to the upstream, such as a credential or a tenant");
  add("--rules-write-url", options.write_url, "URL", "Where to remote-write results, in place of the upstream");
  add("--rules-write-headers-file", options.write_headers_file, "FILE", "Headers for --rules-write-url");
  add("--alertmanager", options.alertmanagers, "URL", "Where to send alerts, such as http://localhost:9093");
  add("--alertmanager-headers-file", options.alertmanager_headers_file, "FILE", "Headers for each --alertmanager");
  add("--rules-ca-file", options.ca_file, "FILE",
      "The certificate authorities of --rules-write-url and --alertmanager");
  add("--external-label", options.external_labels, "NAME=VALUE", "Added to each alert that is sent without that label");
  add("--external-url", options.external_url, "URL", "Where the links in alerts lead; by default, to the upstream");
  add_span("--alert-resend-delay", options.resend_delay, "1m", "The least time between two sends of an alert");
  add_span("--alert-outage-tolerance", options.outage_tolerance, "1h",
           "The longest stop after which alerts keep their time spent pending");
  add_span("--alert-grace-period", options.grace_period, "10m",
           "The least time that a restored alert stays pending; one with a shorter 'for' starts afresh");
}

}  // namespace precis::cli
