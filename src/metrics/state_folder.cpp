#include "metrics/state_folder.h"

#include <absl/strings/escaping.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <spdlog/spdlog.h>

#include "base/archive.h"
#include "base/record_file.h"
#include "metrics/runner.h"
#include "metrics/saved_tenant.h"

namespace precis::metrics {
namespace {

namespace fs = std::filesystem;

constexpr FileFormat kStateFormat{"precis metric state", 1};
constexpr FileFormat kSaltFormat{"precis salt", 1};
constexpr std::string_view kExtension = ".state";
constexpr int kHashRounds = 50'000;
// Saving takes at most a hundredth of the time.
constexpr auto kShortestSavePause = std::chrono::minutes(1);
constexpr int kSavePauseFactor = 100;
constexpr auto kFileLife = std::chrono::days(7);

unsigned char* bytes_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

// With a new salt the old files are never found again, and lapse.
std::string salt_in(const Path& folder) {
  const Path path = folder / "salt";
  std::string salt;
  if (attempt([&] { RecordReader(path, kSaltFormat).read_archive([&](ArchiveReader& archive) { archive(salt); }); })) {
    return salt;
  }
  salt.resize(16);
  if (RAND_bytes(bytes_of(salt), static_cast<int>(salt.size())) != 1) fail(ErrorCode::Unavailable, "no random bytes");
  const auto saved =
      attempt([&] { replace_record_file(path, kSaltFormat, [&](ArchiveWriter& archive) { archive(salt); }); });
  if (!saved) spdlog::warn("state will not survive a restart: {}", saved.error().message);
  return salt;
}

std::set<Path> state_files(const Path& folder) {
  std::set<Path> files;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, gone)) {
    if (entry.path().filename().native().contains(kExtension)) files.insert(entry.path());
  }
  return files;
}

}  // namespace

StateFolder::StateFolder(Runner& runner)
    : runner_(runner),
      folder_(Path(runner.settings.data_folder) / "metrics"),
      claim_(claim_folder(folder_)),
      salt_(salt_in(folder_)),
      next_save_(Clock::now() + kShortestSavePause),
      unread_(state_files(folder_)) {}

StateFolder::~StateFolder() { save_used(); }

Path StateFolder::file_of(const http::Headers& identity) const {
  std::string secret = runner_.settings.upstream_url + '\n';
  secret += identity.lines();
  std::string salt = salt_;
  std::string digest(32, '\0');
  if (PKCS5_PBKDF2_HMAC(secret.data(), static_cast<int>(secret.size()), bytes_of(salt), static_cast<int>(salt.size()),
                        kHashRounds, EVP_sha256(), static_cast<int>(digest.size()), bytes_of(digest)) != 1) {
    fail(ErrorCode::Unavailable, "cannot hash an identity");
  }
  return folder_ / (absl::BytesToHexString(digest) + std::string(kExtension));
}

void StateFolder::restore(Tenant& tenant, const Cancellation& cancellation) {
  if (tenant.on_disk.is_open) return;
  const auto turn = cancellation.lock(tenant.on_disk.opening);
  if (tenant.on_disk.is_open) return;
  const std::shared_ptr<const Sighting> sighting = tenant.watch.look(Instant::min(), cancellation);
  const Path file = tenant.on_disk.file = file_of(tenant.upstream.identity());
  std::unique_lock lock(mutex_);
  const bool is_unread = unread_.erase(file) != 0;
  lock.unlock();
  const Result<void> restored = attempt([&] {
    if (!is_unread) return;
    // All of it is checked first, so that nothing of a damaged file is ever used.
    RecordReader(file, kStateFormat).read_archive(&ArchiveReader::skip_rest);
    RecordReader(file, kStateFormat).read_archive([&](ArchiveReader& archive) {
      load_tenant(archive, runner_, tenant, *sighting);
    });
  });
  if (!restored) {
    spdlog::warn("doing without {}: {}", file.string(), restored.error().message);
    ++runner_.meters.disk_failures;
  }
  tenant.on_disk.is_open = true;
}

void StateFolder::save_due() {
  const std::unique_lock turn(saving_, std::try_to_lock);
  const Instant began = Clock::now();
  if (!turn || began < next_save_) return;
  save_used();
  remove_abandoned();
  next_save_ = Clock::now() + std::max<Clock::duration>(kShortestSavePause, kSavePauseFactor * (Clock::now() - began));
}

void StateFolder::save_used() {
  for (const auto& [key, tenant] : runner_.store.all_tenants()) {
    if (!tenant->on_disk.is_open || tenant->used_at.load() < tenant->on_disk.saved_at) continue;
    const Instant began = Clock::now();
    const Result<void> saved = attempt([&] {
      replace_record_file(tenant->on_disk.file, kStateFormat,
                          [&](ArchiveWriter& archive) { save_tenant(archive, runner_, *tenant); });
      tenant->on_disk.saved_at = began;
    });
    if (saved) continue;
    spdlog::warn("state was not saved: {}", saved.error().message);
    ++runner_.meters.disk_failures;
  }
}

void StateFolder::remove_abandoned() const {
  for (const Path& file : state_files(folder_)) {
    std::error_code gone;
    if (fs::last_write_time(file, gone) < fs::file_time_type::clock::now() - kFileLife) fs::remove(file, gone);
  }
}

void StateFolder::forget(const http::Headers& identity) {
  const Path file = file_of(identity);
  const std::scoped_lock lock(saving_, mutex_);
  unread_.erase(file);
  std::error_code error;
  fs::remove(file, error);
  if (error) fail(ErrorCode::Unavailable, "cannot remove " + file.string() + ": " + error.message());
  sync_to_disk(folder_);
}

}  // namespace precis::metrics
