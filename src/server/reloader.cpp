#include "server/reloader.h"

#include "server/exposition.h"
#include "server/log.h"

namespace precis::server {

void Reloader::add(std::string name, std::function<void()> reload) {
  parts_.emplace_back(std::move(name), std::move(reload));
}

void Reloader::reload_all() {
  bool succeeded = true;
  for (Part& part : parts_) {
    try {
      part.reload();
      log_event(spdlog::level::info, "reloaded", {{"part", part.name}});
    } catch (const std::exception& error) {
      log_event(spdlog::level::err, "keeping the old settings", {{"part", part.name}, {"error", error.what()}});
      ++part.failures;
      succeeded = false;
    }
  }
  last_succeeded_ = succeeded;
  ++rounds_;
}

std::string Reloader::own_metrics() const {
  // Read first, so that the others are at least as new.
  std::string text = single_metric("reloads_total", "Times that SIGHUP has been handled.", rounds_);
  LabelledValues failures;
  for (const Part& part : parts_) failures.emplace_back(part.name, part.failures);
  text +=
      single_metric("last_reload_successful", "1 unless a part failed at the last SIGHUP.", last_succeeded_ ? 1 : 0);
  return text + metric_by_label("reload_failures_total", "Reloads that kept the old settings.", "part", failures);
}

}  // namespace precis::server
