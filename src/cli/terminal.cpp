#include "cli/terminal.h"

#include <unistd.h>

#include <cstdio>
#include <utility>

namespace precis::cli {

void ProgressLine::show(const std::string& status) {
  using std::chrono::milliseconds;
  static const bool terminal = ::isatty(STDERR_FILENO) == 1;
  const Instant now = Clock::now();
  if (next_ == Instant::max()) next_ = now + milliseconds(terminal ? 0 : 1000);
  if (now < next_) return;
  next_ = now + milliseconds(terminal ? 100 : 3000);
  std::fprintf(stderr, terminal ? "\r%s\033[K" : "%s\n", status.c_str());
  on_screen_ = terminal;
}

void ProgressLine::clear() {
  if (std::exchange(on_screen_, false)) std::fputs("\r\033[K", stderr);
  next_ = Instant::max();
}

}  // namespace precis::cli
