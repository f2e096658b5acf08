#include "cli/rule_flags.h"
#include "cli/upstream_flags.h"
#include "server/serve.h"

namespace precis::cli {
namespace {

using server::ServeOptions;

void add_serve_flags(CLI::App& serve, ServeOptions& options) {
  add_upstream_flags(serve, options.upstream, "The Prometheus server, such as http://localhost:9090");
  serve.add_option("--data-dir", options.data_folder, "The folder for tables, and for state that survives a restart")
      ->type_name("DIR");
  serve.add_option("--listen", options.listen, "Where to accept requests")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  serve.add_option("--workload", options.workload_file, "Queries to plan for, with their periods and pins")
      ->type_name("FILE");
  add_duration(serve, "--max-staleness", options.max_staleness,
               "How long before its request an answer may have been true")
      ->default_str("1s");
  add_duration(
      serve, "--allowed-lateness", options.allowed_lateness,
      "Promise that no sample arrives further behind the newest one; by default, whatever the upstream accepts");
  serve
      .add_flag("--drop-unplanned", options.drop_unplanned,
                "With no upstream, drop stored history that the workload has no use for")
      ->excludes("--upstream");
  add_size(serve, "--memory-limit", options.memory_limit, "The most memory for state and for work in flight")
      ->default_str("1GiB");
  serve
      .add_option("--upstream-concurrency", options.upstream.concurrency, "The most requests in flight to the upstream")
      ->type_name("N")
      ->check(CLI::Range(1, 10'000).description(""))
      ->capture_default_str();
  serve
      .add_option("--token-file", options.token_file,
                  "Holds a bearer token, which every client that is not local must then show")
      ->type_name("FILE");
  serve
      .add_option("--page-token-file", options.page_token_file,
                  "Holds a token with which the page at /precis/ shows every identity's queries")
      ->type_name("FILE");
  CLI::Option* certificate = serve
                                 .add_option("--tls-cert-file", options.tls_cert_file,
                                             "Listen with TLS, with this chain of certificates in PEM")
                                 ->type_name("FILE");
  certificate->needs(serve.add_option("--tls-key-file", options.tls_key_file, "The certificate's key, in PEM")
                         ->type_name("FILE")
                         ->needs(certificate));
  for (const auto& [flag, target, help] :
       {std::tuple("--max-concurrent-requests", &options.max_concurrent_requests, "Any more at once get a 503"),
        std::tuple("--max-series", &options.max_series, "A query that reads or returns more is forwarded")}) {
    serve.add_option(flag, *target, help)
        ->type_name("N")
        ->check(CLI::Range(1, 1'000'000'000).description(""))
        ->capture_default_str();
  }
  serve.add_option("--log-format", options.log_format, "How log entries are written")
      ->check(CLI::IsMember({"logfmt", "json"}))
      ->capture_default_str();
  serve.add_option("--log-level", options.log_level, "The least level to log; debug adds an entry for each request")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}))
      ->capture_default_str();
  add_duration(serve, "--sql-timeout", options.sql_timeout, "How long a request's SQL queries may take")
      ->default_str("2m");
  serve.add_option("--pg-listen", options.pg_listen, "Where to accept psql and other Postgres clients")
      ->type_name("HOST:PORT")
      ->needs("--data-dir");
  serve.add_flag("--manual-compaction", options.manual_compaction, "Join small segments only on COMPACT");
  add_rule_flags(serve, options.rules);
}

const Command kServe("serve", "Answer PromQL in front of Prometheus, and SQL over tables",
                     [](CLI::App& flags) -> Action {
                       const auto options = std::make_shared<ServeOptions>();
                       add_serve_flags(flags, *options);
                       return [options] { return server::serve(*options); };
                     });

}  // namespace
}  // namespace precis::cli
