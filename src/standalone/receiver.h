#pragma once

#include <map>

#include "metrics/write_request.h"
#include "standalone/inbox.h"

namespace precis::standalone {

// All that decides the fate of a request's samples, besides the samples before them. The log keeps it with the request,
// so that a replay decides alike.
struct Admission {
  Time wall = 0;
  Millis allowed_lateness = 0;
  std::uint64_t new_series = 0;  // How many there is room for.
};

// Sorts pushed samples into the inboxes of the plan. The caller keeps each change apart from all other use.
class Receiver {
 public:
  Receiver(metrics::DerivedStore& derived, metrics::Meters& meters) : derived_(derived), meters_(meters) {}

  // What these retentions would drop for good, in words. Empty if nothing.
  std::string loss_under(const std::vector<Retention>& retentions) const;
  void retain(const std::vector<Retention>& retentions);

  metrics::Receipt take(const metrics::WriteBatch& batch, const Admission& admission);

  // By selector.
  const std::map<std::string, std::shared_ptr<Inbox>>& inboxes() const { return inboxes_; }

  void save(ArchiveWriter& archive) const;
  void load(ArchiveReader& archive);

 private:
  // The selectors of one metric, or all those that name none.
  struct Source {
    Watermark watermark;
    std::vector<Inbox*> inboxes;
    bool is_touched = false;
  };
  class Delivery;

  void index_sources();

  metrics::DerivedStore& derived_;
  metrics::Meters& meters_;
  std::map<std::string, std::shared_ptr<Inbox>> inboxes_;
  struct NameHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  boost::unordered_flat_map<std::string, Source, NameHash, std::equal_to<>> sources_;
  Time newest_received_ = kEarliest;  // Of any metric, planned or not.
};

}  // namespace precis::standalone
