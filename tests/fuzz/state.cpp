#include <algorithm>

#include "base/archive.h"
#include "fuzz.h"
#include "metrics/coverage.h"
#include "metrics/series_table.h"
#include "summary/families.h"

using namespace precis;

namespace {

template <class... Items>
bool loads(std::string_view input, Items&... items) {
  const auto only_piece = [&] { return std::string(std::exchange(input, {})); };
  return attempt([&] { ArchiveReader{only_piece}(items...); }).has_value();
}

}  // namespace

// The input is a part of a state file that has passed its checksum. Whatever loads can be read, in order, and grown.
void fuzz(std::string_view input) {
  metrics::Coverage coverage;
  if (loads(input, coverage)) coverage.doubtful(kAllTime, Instant());
  summary::SortedValues values;
  if (loads(input, values) && values.count() != 0) values.quantile(0.5);

  metrics::SeriesTable table;
  if (!loads(input, table)) return;
  for (const metrics::Slot slot : table.order()) {
    require(table.find(table[slot].labels) == slot, "a series is not in its slot");
    std::vector<metrics::Sample> samples;
    if (!attempt([&] { table[slot].data.read(kAllTime, samples); })) continue;
    require(std::ranges::is_sorted(samples, {}, &metrics::Sample::time), "out of order");
    std::ignore = attempt([&] { table[slot].data.add({1, 1}); });
  }
}
