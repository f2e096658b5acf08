#pragma once

#include "metrics/runner.h"

// What a state file holds: one identity's queries with their rhythms and plans, then its feeds, panes and kept steps.
namespace precis::metrics {

void save_tenant(ArchiveWriter& archive, Runner& runner, Tenant& tenant);
// Takes the queries in any case, and the rest if `sighting` shows that the upstream has not changed in between.
void load_tenant(ArchiveReader& archive, Runner& runner, Tenant& tenant, const Sighting& sighting);

}  // namespace precis::metrics
