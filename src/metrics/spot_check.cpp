#include "metrics/spot_check.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/escaping.h>
#include <isa-l/igzip_lib.h>
#include <re2/re2.h>
#include <spdlog/spdlog.h>

#include <cstring>

#include "promql/claim.h"

namespace precis::metrics {
namespace {

// Comparisons take at most one part in this many of the time.
constexpr int kTimeShare = 1000;
constexpr auto kShortestGap = std::chrono::seconds(10);
// Otherwise the first panel of a dashboard would always be the one.
constexpr unsigned kOneAnswerIn = 8;
// Rules never pause, so a share of the time could cost the upstream more than all else that they ask of it.
constexpr unsigned kOneRuleAnswerIn = 200;
// The other panels of the same refresh go first.
constexpr auto kDelay = std::chrono::seconds(1);
constexpr auto kTimeLimit = std::chrono::minutes(2);
constexpr auto kDistrust = std::chrono::hours(24);
constexpr std::size_t kLargestBody = 16 << 20;
// Up to four answers are held parsed.
constexpr std::size_t kWorkingBytesOfAByte = 16;

// A query less its strings, numbers and durations, which are what a dashboard's variables change.
std::string shape_of(std::string query) {
  static const RE2 varying(R"re((?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`|#[^\n]*|\b\d[\w.]*|\s+)re",
                           RE2::Latin1);
  RE2::GlobalReplace(&query, varying, "");
  return query;
}

// For a body of precis's own making.
std::string gunzip(std::string body) {
  std::uint32_t length = 0;
  std::memcpy(&length, body.data() + body.size() - sizeof length, sizeof length);
  std::string text(length, '\0');
  const auto stream = std::make_unique<inflate_state>();
  isal_inflate_init(stream.get());
  stream->crc_flag = ISAL_GZIP;
  stream->next_in = reinterpret_cast<std::uint8_t*>(body.data());
  stream->avail_in = static_cast<std::uint32_t>(body.size());
  stream->next_out = reinterpret_cast<std::uint8_t*>(text.data());
  stream->avail_out = length;
  if (isal_inflate_stateless(stream.get()) != ISAL_DECOMP_OK) fail(ErrorCode::Corrupt, "an answer does not decompress");
  return text;
}

}  // namespace

std::optional<std::string> lasting_difference(const QueryReply& ours, absl::FunctionRef<QueryReply()> ask_upstream,
                                              absl::FunctionRef<QueryReply()> ask_afresh, double tolerance) {
  const QueryReply before = ask_upstream();
  if (!difference(ours, before, nullptr, tolerance)) return std::nullopt;
  const QueryReply afresh = ask_afresh();
  if (!difference(afresh, before, nullptr, tolerance)) return std::nullopt;
  const QueryReply after = ask_upstream();
  return difference(afresh, before, &after, tolerance);
}

SpotCheck::SpotCheck(http::Client upstream, Meters& meters, Ask ask_precis)
    : upstream_(std::move(upstream)),
      meters_(meters),
      ask_precis_(std::move(ask_precis)),
      next_at_(Clock::now() + (kShortestGap / 2)) {}

void SpotCheck::require_trusted(const std::string& query) {
  if (meters_.mismatches == 0) return;
  const std::string shape = shape_of(query);
  const std::scoped_lock lock(mutex_);
  if (const auto found = distrusted_until_.find(shape);
      found != distrusted_until_.end() && Clock::now() < found->second) {
    fail(ErrorCode::Unsupported, "a comparison with the upstream found a mismatch in a query like this one");
  }
}

void SpotCheck::consider(const http::Headers& identity, const QueryRequest& request, const Answer& answer) {
  if (Clock::now() < next_at_.load() || answer.guarantee || answer.body.size() > kLargestBody) return;
  if (request.is_check || answer.execution() == Execution::Delegated) return;
  const std::scoped_lock lock(mutex_);
  if (Clock::now() < next_at_.load() || chance_() % (request.every != 0 ? kOneRuleAnswerIn : kOneAnswerIn) != 0) return;
  next_at_ = Instant::max();
  scheduler_.at(Clock::now() + kDelay, [this, identity, request, body = answer.body](const Cancellation& stopping) {
    const absl::Cleanup rest = [this, began = Clock::now()] {
      next_at_ = Clock::now() + std::max<Clock::duration>(kShortestGap, kTimeShare * (Clock::now() - began));
    };
    compare(identity, request, body, stopping.within(kTimeLimit));
  });
}

// A failure on either side proves nothing, and ends the job.
void SpotCheck::compare(const http::Headers& identity, QueryRequest request, const std::string& body,
                        const Cancellation& cancellation) {
  const std::string text = request.encoding == http::Encoding::Gzip ? gunzip(body) : body;
  const promql::Claim parsed(text.size(), kWorkingBytesOfAByte);
  const QueryReply ours = parse_query_reply(text);
  request.is_check = true;
  request.encoding = http::Encoding::Identity;
  request.accuracy = summary::AccuracyTarget::exact();
  const Upstream upstream(upstream_, identity);
  const auto ask_upstream = [&] {
    QueryReply reply = parse_query_reply(upstream.query(request, cancellation).body.start);
    if (request.limit == 0) reply.require_whole();
    return reply;
  };
  const std::optional<std::string> mismatch = lasting_difference(
      ours, ask_upstream, [&] { return parse_query_reply(ask_precis_(identity, request, cancellation).body); });
  if (mismatch) {
    constexpr std::size_t kLogged = 1000;
    spdlog::error("mismatch with the upstream, so such queries are forwarded for a day: {}: {}",
                  absl::Utf8SafeCEscape(request.query.substr(0, kLogged)), mismatch->substr(0, kLogged));
    const std::scoped_lock lock(mutex_);
    distrusted_until_[shape_of(request.query)] = Clock::now() + kDistrust;
    ++meters_.mismatches;
  }
  ++meters_.comparisons;
}

}  // namespace precis::metrics
