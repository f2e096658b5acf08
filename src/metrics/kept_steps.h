#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "metrics/derived.h"
#include "metrics/settings.h"
#include "metrics/tile.h"
#include "promql/engine.h"
#include "promql/inputs.h"

namespace precis::metrics {

// The value of one expression at steps of one grid, which is a step and a phase. A refresh computes only the steps
// that are new, or whose input has changed.
class KeptSteps final : public Derived {
 public:
  struct Dependency {
    FeedId feed;
    promql::Input input;
  };

  // A result of more than a quarter of the memory limit is not kept.
  KeptSteps(promql::Grid grid, std::vector<Dependency> dependencies, const Settings& settings, Meters& meters);

  // Every call below needs this lock. Whoever holds it computes the missing steps for all who wait.
  std::timed_mutex mutex;
  // The steps whose series were last all in view together, and did not collide.
  Interval seen_together;

  // Computes and keeps the missing steps, up to `at_once` in each call. If they are too many to keep, returns the whole
  // result instead. `root` is the id of the expression in the caller's query.
  std::optional<promql::Matrix> fill(const promql::Grid& grid, std::size_t root, std::int64_t at_once,
                                     promql::Source::Compute compute);

  // Whether a series that has values only at other steps still gets a row.
  enum class Absentees : std::uint8_t { LeftOut, Listed };
  // These need the grid filled.
  promql::Matrix extract(const promql::Grid& grid, std::size_t root, Absentees absentees) const;
  std::vector<promql::Note> notes(const promql::Grid& grid, std::size_t root) const;
  // Prints and compresses whatever `write` would have to.
  void prepare(const promql::Grid& grid, http::Encoding encoding);
  void write(const promql::Grid& grid, http::BodyWriter& body);

  void invalidate(const Change& change) override;

  // Both take the lock themselves. `feeds` stand for those of the dependencies that were saved.
  void save(ArchiveWriter& archive);
  static std::shared_ptr<KeptSteps> load(ArchiveReader& archive, std::span<const FeedId> feeds,
                                         const Settings& settings, Meters& meters);

 private:
  struct Series {
    std::string head;
    std::map<std::int64_t, Tile> tiles;
  };
  // A note's kind, its text, and its node counted from the expression's own.
  using NoteKey = std::tuple<promql::NoteStyle::Kind, std::string, std::size_t>;

  void store(const promql::Matrix& computed, Interval steps, std::size_t root);
  void measure();

  const promql::Grid grid_;
  const std::vector<Dependency> dependencies_;
  const std::size_t bytes_limit_;

  IntervalSet valid_;     // Step numbers. Every other step is absent from the tiles.
  IntervalSet doubtful_;  // Valid steps with a value that has too much slack to stand in an answer.
  std::map<promql::Labels, Series> series_;
  std::map<NoteKey, IntervalSet> notes_;
  bool has_slack_ = false;
};

}  // namespace precis::metrics
