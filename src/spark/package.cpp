#include "spark/package.h"

#include <fmt/format.h>
#include <link.h>
#include <re2/re2.h>
#include <unistd.h>

#include <vector>

namespace precis::spark {
namespace {

std::vector<Path> loaded_libraries() {
  std::vector<Path> paths;
  const auto note = [](dl_phdr_info* library, std::size_t, void* found) {
    static_cast<std::vector<Path>*>(found)->emplace_back(library->dlpi_name);
    return 0;
  };
  ::dl_iterate_phdr(note, &paths);
  const RE2 of_the_system(PRECIS_SYSTEM_LIBRARIES);
  std::erase_if(paths, [&](const Path& path) {
    return !path.has_parent_path() || RE2::PartialMatch(path.filename().string(), of_the_system);
  });
  return paths;
}

}  // namespace

void link_package(const Path& folder) {
  namespace fs = std::filesystem;
  fs::create_directories(folder / "bin");
  fs::create_directories(folder / "lib/precis");
  // Unlike its path, this still leads to the running program after an upgrade.
  fs::create_symlink(fmt::format("/proc/{}/exe", ::getpid()), folder / "bin/precis");
  for (const Path& library : loaded_libraries()) {
    fs::create_symlink(fs::absolute(library), folder / "lib/precis" / library.filename());
  }
}

}  // namespace precis::spark
