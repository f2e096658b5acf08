#include "metrics/delegated_reads.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "promql/number_format.h"

namespace precis::metrics {
namespace {

using promql::metricsql::Read;
using promql::metricsql::Table;

constexpr std::size_t kMostSlots = 64;
constexpr std::size_t kMostSharedLabels = 16;
// Past this, the larger reply costs more than a second read.
constexpr std::size_t kMostSharedSeries = 1000;
constexpr std::size_t kBytesOfANode = 128;
// A reply leaves out a series that has only gaps, though histogram_quantile counts it. So gaps are asked for as this.
constexpr double kGapMark = -1234567.890625;

Table table_of(const QueryReply& reply, const promql::Grid& grid) {
  reply.require_whole();
  if (reply.result_type != "matrix" || !reply.warnings.empty() || !reply.infos.empty())
    fail(ErrorCode::Unsupported, "the upstream's answer is not a plain matrix");
  Table table;
  for (const auto& [labels, points] : reply.series) {
    std::vector<double> values(grid.count, std::nan(""));
    for (const QueryReply::Point& point : points) {
      if (!grid.times().contains(point.time) || (point.time - grid.start) % grid.step != 0)
        fail(ErrorCode::Unsupported, "the upstream moved the steps of this range");
      const double value = point.number();
      if (value != kGapMark) values[static_cast<std::size_t>((point.time - grid.start) / grid.step)] = value;
    }
    // With no series at all, the mark comes back as one.
    const bool is_mark =
        labels.bytes().empty() && std::ranges::all_of(values, [](double one) { return std::isnan(one); });
    if (!is_mark) table.emplace(labels, std::move(values));
  }
  return table;
}

}  // namespace

std::shared_ptr<const DelegatedReads::Made> DelegatedReads::get(const Wish& wish, Ask ask,
                                                                const Cancellation& cancellation) {
  used_at = Clock::now();
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Slot> own = note(wish.read);
  if (auto found = find(wish)) return found;
  lock.unlock();
  const auto turn = cancellation.lock(own->reading);
  lock.lock();
  if (auto found = find(wish)) return found;

  Read read = wish.read;
  for (const std::shared_ptr<Slot>& slot : slots_) {
    if (wish.is_short && !own->is_too_fine && read.spans(slot->read.matchers))
      read.labels.merge(read.labels_for(slot->read));
  }
  lock.unlock();
  if (read.labels.size() > kMostSharedLabels) read.labels = wish.read.labels;
  auto [reply, cors_headers] = ask(fmt::format("({}) default {}", read.text(), kGapMark));
  const auto made = std::make_shared<const Made>(std::move(read), wish.steps, wish.moment,
                                                 table_of(reply, grid_.numbered(wish.steps)), std::move(cors_headers));
  lock.lock();
  if (made->read.labels != wish.read.labels && made->table.size() > kMostSharedSeries) own->is_too_fine = true;
  own->last = made;
  own->bytes = 0;
  for (const auto& [labels, values] : made->table)
    own->bytes += kBytesOfANode + labels.bytes().size() + (values.size() * sizeof(double));
  measure();
  return made;
}

std::shared_ptr<DelegatedReads::Slot> DelegatedReads::note(const Read& read) {
  const auto known =
      std::ranges::find_if(slots_, [&](const auto& slot) { return slot->read.matchers == read.matchers; });
  if (known != slots_.end()) {
    slots_.splice(slots_.begin(), slots_, known);
    std::set<std::string>& labels = slots_.front()->read.labels;
    if (labels.size() > kMostSharedLabels) labels.clear();
    labels.insert_range(read.labels);
    return slots_.front();
  }
  if (slots_.size() == kMostSlots) slots_.pop_back();
  slots_.push_front(std::make_shared<Slot>(read));
  measure();
  return slots_.front();
}

// VictoriaMetrics holds its newest points back or not by where a range ends, so the ends must be the same.
std::shared_ptr<const DelegatedReads::Made> DelegatedReads::find(const Wish& wish) const {
  for (const std::shared_ptr<Slot>& slot : slots_) {
    const Made* made = slot->last.get();
    if (made != nullptr && made->moment.began >= std::max(wish.not_before, forgotten_at_) &&
        made->moment.history_epoch >= wish.moment.history_epoch && made->steps.to == wish.steps.to &&
        made->steps.from <= wish.steps.from && made->steps.size() <= 2 * wish.steps.size() &&
        made->read.spans(wish.read.matchers) &&
        std::ranges::includes(made->read.labels, made->read.labels_for(wish.read))) {
      return slot->last;
    }
  }
  return nullptr;
}

void DelegatedReads::invalidate(const Change& /*change*/) {
  const std::scoped_lock lock(mutex_);
  forgotten_at_ = Clock::now();
  slots_.clear();
  measure();
}

void DelegatedReads::measure() {
  std::size_t bytes = sizeof *this;
  for (const std::shared_ptr<Slot>& slot : slots_) {
    bytes += sizeof(Slot) + slot->bytes + (2 * slot->read.other.size());
    for (const promql::Matcher& one : slot->read.matchers) bytes += kBytesOfANode + one.value.size();
  }
  memory.set(bytes);
}

QueryReply reply_of(const Table& table, const promql::Grid& grid, Interval wanted) {
  QueryReply reply{.result_type = "matrix"};
  const auto first = static_cast<std::size_t>(wanted.from - grid.numbers().from);
  for (const auto& [labels, values] : table) {
    QueryReply::Series series{labels};
    for (std::size_t step = first; step < values.size(); ++step) {
      if (!std::isnan(values[step]))
        series.points.push_back({grid.at(step), '"' + promql::format_plain(values[step]) + '"'});
    }
    if (!series.points.empty()) reply.series.push_back(std::move(series));
  }
  return reply;
}

}  // namespace precis::metrics
