#pragma once

#include <span>

#include "tables/store.h"

// Makes state from the rows of stored segments, in this process or on a cluster.
namespace precis::tables {

// The state of one segment for one view, which is yet to be built.
struct Partial {
  const View* view;
  SegmentPtr segment;
};

struct PartialOutcome {
  Partial partial;
  Result<StateFile> state;
};
using TakeOutcomes = absl::FunctionRef<void(std::vector<PartialOutcome>)>;

// Other machines, which see the segments and the state folder under the same paths.
class Cluster {
 public:
  virtual ~Cluster() = default;

  // Has `build_partial` run for each, and hands over one outcome for each as they come, with its file checked. It may
  // leave other files in the state folder.
  virtual void build(const Catalog& catalog, const Table& table, std::span<const Partial> partials, const Job& job,
                     TakeOutcomes take) = 0;
};

// Reads the segment at `file`, and writes its state under a name that no other attempt has.
StateFile build_partial(Connection& connection, const Schema& schema, const Partial& partial, const Path& file,
                        const Path& state_folder);

struct Backfill {
  std::vector<StateChange> built;
  std::optional<Error> first_failure{};  // A segment on which the view fails stays uncovered.
};

// On the job's cluster, if it has one. State is committed as it comes, so an interruption loses little. That of a view
// which the catalog lacks lasts only as long as the caller's lease.
Backfill build_partials(Store& store, const TablePtr& table, std::span<const Partial> partials, const Job& job);

}  // namespace precis::tables
