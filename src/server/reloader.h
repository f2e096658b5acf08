#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <string>

namespace precis::server {

// The files that SIGHUP reads again. Each part stands alone: one that fails keeps its old settings.
class Reloader {
 public:
  // Before the first request.
  void add(std::string name, std::function<void()> reload);

  void reload_all();
  // Its part of /precis/metrics.
  std::string own_metrics() const;

 private:
  struct Part {
    std::string name;
    std::function<void()> reload;
    std::atomic<std::uint64_t> failures = 0;
  };

  std::list<Part> parts_;
  std::atomic<std::uint64_t> rounds_ = 0;
  std::atomic<bool> last_succeeded_ = true;
};

}  // namespace precis::server
