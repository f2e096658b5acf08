#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/time.h"
#include "server/headers.h"

namespace precis::server {

inline constexpr std::string_view kPageTokenHeader = "X-Precis-Page-Token";

// The identity under which a request is kept, and whose queries its sender may see.
http::Headers viewer_of(const http::Request& request);

// One request for a query, with enough to send it again.
struct Asked {
  std::string text;
  std::string step{};
  http::Form parameters{};  // All but the text.
  bool is_range = false;
  bool takes_gzip = false;
};

struct Outcome {
  double milliseconds = 0;  // Until the reply began.
  bool is_raw_mode = false;
  bool failed = false;
  bool by_raw_engine = false;
  std::string execution{};
  std::string reason{};
  std::string accuracy{};
};

inline double milliseconds_since(Instant began) {
  return std::chrono::duration<double, std::milli>(Clock::now() - began).count();
}

// As the client is told it, by a reply that is about to begin.
Outcome outcome_of(const http::Response& response, Mode mode, Instant began);

// Counts of the whole process, which only grow.
struct UpstreamWork {
  std::uint64_t queries = 0;  // Those that precis sent of its own accord.
  std::uint64_t reads = 0;
};

// What each identity has asked lately and how long it took, in bounded memory. Safe to call from many threads.
class History {
 public:
  static constexpr Millis kTick = 10 * kSecond;
  static constexpr Millis kSpan = kHour;
  static constexpr std::size_t kMostIdentities = 256;
  static constexpr std::size_t kLongestText = 16 << 10;
  static constexpr std::size_t kRecentTimes = 9;

  // The last few.
  struct Timings {
    std::array<float, kRecentTimes> milliseconds{};
    std::uint64_t count = 0;

    void add(double time) { milliseconds.at(count++ % kRecentTimes) = static_cast<float>(time); }
    std::optional<double> median() const;
  };

  struct Query {
    std::uint64_t id = 0;
    Asked asked{};
    bool is_cut = false;  // Too long to keep whole.
    Outcome last{};
    std::uint64_t requests = 0;
    Timings usual{};
    Timings raw{};
    std::size_t bytes = 0;
  };

  struct Total {
    std::uint32_t count = 0;
    double milliseconds = 0;
  };
  struct Tick {
    Time start = 0;
    Total by_precis{};
    Total by_raw_engine{};
    UpstreamWork work_before{};
    UpstreamWork work{};  // As of its last request.
  };

  struct Viewer {
    std::uint64_t id = 0;
    http::Headers identity{};
    Time asked_at = 0;
  };

  struct Report {
    std::vector<Query> queries;  // The latest first.
    std::vector<Tick> ticks;
    std::vector<Tick> ticks_of_all;
  };

  // `bytes_limit` is for the queries. The identity that holds most gives way first.
  explicit History(std::size_t bytes_limit = 8 << 20) : bytes_limit_(bytes_limit) {}

  void record(const http::Headers& identity, Asked asked, Outcome outcome, Time now, UpstreamWork work = {});
  // Drops its queries, and the identity itself with any credential in it.
  void forget(const http::Headers& identity);

  Report report(const http::Headers& identity, Time now);
  std::optional<Query> find(const http::Headers& identity, std::uint64_t id);
  // The latest first.
  std::vector<Viewer> viewers(Time now);

 private:
  struct Record {
    Viewer viewer{};
    std::list<Query> queries{};
    std::map<std::pair<std::string_view, std::string_view>, std::list<Query>::iterator> by_text_and_step{};
    std::deque<Tick> ticks{};
    std::size_t bytes = 0;
  };

  Record& record_of(std::string key, const http::Headers& identity);
  Query& query_of(Record& record, Asked asked);
  void forget_idle(Time now);
  void make_room();

  const std::size_t bytes_limit_;
  std::mutex mutex_;
  std::unordered_map<std::string, Record> records_;
  std::deque<Tick> ticks_of_all_;
  std::size_t bytes_ = 0;
  std::uint64_t last_id_ = 0;
};

}  // namespace precis::server
