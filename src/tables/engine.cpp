#include "tables/engine.h"

#include <duckdb/main/database.hpp>
#include <duckdb/main/extension/extension_loader.hpp>

#include <unicode/ucal.h>
#include <unicode/ucol.h>
#ifdef PRECIS_MIMALLOC
#include <mimalloc.h>
#endif

#include <atomic>
#include <cstdlib>
#include <thread>

#include "tables/functions.h"
#include "tables/watchdog.h"

namespace precis::tables {
namespace {

using duckdb::Allocator;
using duckdb::data_ptr_t;
using duckdb::idx_t;

constexpr std::uint64_t kMemorySlack = 256 << 20;

// DuckDB's allocator gives large blocks straight back to the system, and then takes a page fault for every 4 KiB of the
// next query's buffers. A sanitizer must see each block.
#ifdef PRECIS_MIMALLOC
constexpr auto kReallocate = mi_realloc;
constexpr auto kFree = mi_free;
#else
constexpr auto kReallocate = ::realloc;
constexpr auto kFree = ::free;
#endif

// DuckDB's own limit leaves out strings, lists and results, so that one repeat('x', 4000000000) would pass it.
class CappedAllocator {
 public:
  static inline std::atomic<std::int64_t> cap = std::numeric_limits<std::int64_t>::max();

  static duckdb::unique_ptr<Allocator> make() {
    return duckdb::make_uniq<Allocator>(allocate, release, resize, nullptr);
  }

 private:
  static void charge(idx_t before, idx_t after) {
    const auto growth = static_cast<std::int64_t>(after - before);
    if (held.fetch_add(growth, std::memory_order_relaxed) + growth <= cap || growth <= 0) return;
    held -= growth;
    throw duckdb::OutOfMemoryException("the statement needs more memory than --memory-limit allows");
  }
  static data_ptr_t allocate(duckdb::PrivateAllocatorData* data, idx_t size) { return resize(data, nullptr, 0, size); }
  static void release(duckdb::PrivateAllocatorData*, data_ptr_t pointer, idx_t size) {
    charge(size, 0);
    kFree(pointer);
  }
  static data_ptr_t resize(duckdb::PrivateAllocatorData*, data_ptr_t pointer, idx_t before, idx_t after) {
    charge(before, after);
    if (void* const block = kReallocate(pointer, after)) return static_cast<data_ptr_t>(block);
    charge(after, before);
    throw duckdb::OutOfMemoryException("the system has no more memory");
  }

  static inline std::atomic<std::int64_t> held = 0;
};

// Loading ICU's tables is a third of DuckDB's start, and comes last. Another core can have it done by then.
void load_calendars() {
  UErrorCode status = U_ZERO_ERROR;
  ucal_close(ucal_open(nullptr, 0, nullptr, UCAL_GREGORIAN, &status));
  ucol_countAvailable();
}

}  // namespace

Engine::Engine(const EngineOptions& options) {
  const std::jthread calendars(load_calendars);
  static std::once_flag replaced;
  std::call_once(replaced, [] { Allocator::DefaultAllocatorReference() = CappedAllocator::make(); });

  duckdb::DBConfig config;
  config.allocator = CappedAllocator::make();
  config.options.autoload_known_extensions = false;
  config.options.autoinstall_known_extensions = false;
  config.options.disable_database_invalidation = true;
  // It trusts a file's modification time, which whoever writes an attached folder may set.
  config.options.enable_external_file_cache = false;
  config.options.use_temporary_directory = !options.spill_folder.empty();
  config.options.temporary_directory = options.spill_folder;
  if (options.threads) config.options.maximum_threads = *options.threads;
  const auto hard_limit = options.memory_limit.transform([](std::uint64_t soft) { return (2 * soft) + kMemorySlack; });
  if (hard_limit) {
    config.options.maximum_memory = *options.memory_limit;
    config.options.maximum_swap_space = 8 * *hard_limit;
    CappedAllocator::cap = static_cast<std::int64_t>(*hard_limit);
  }
  database_ = std::make_unique<duckdb::DuckDB>(nullptr, &config);
  watchdog_ = std::make_unique<Watchdog>(hard_limit);

  duckdb::ExtensionLoader loader(*database_->instance, "precis");
  register_scans(loader);
  register_native_aggregates(loader);
  register_sketch_aggregates(loader);
}

Engine::~Engine() = default;

std::string Engine::version() { return duckdb::DuckDB::LibraryVersion(); }

}  // namespace precis::tables
