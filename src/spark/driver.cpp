#include "spark/driver.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <re2/re2.h>
#include <spawn.h>
#include <sys/wait.h>
#include <boost/asio/read.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/write.hpp>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/cancellation.h"
#include "spark/package.h"
#include "tables/schema.h"

namespace precis::spark {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

constexpr char kJob[] = {
#embed "job.py"
};

// It is left unreaped, so that its id stays its own.
bool has_ended(pid_t process) {
  siginfo_t ended{};
  return ::waitid(P_PID, static_cast<id_t>(process), &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid != 0;
}

}  // namespace

Driver::Driver(const std::string& master, Waiting waiting)
    : folder_(std::filesystem::temp_directory_path() / ("precis-spark-" + tables::random_id())),
      log_(folder_.string() + ".log") {
  try {
    start(master, waiting);
  } catch (...) {
    stop();
    throw;
  }
}

Driver::~Driver() { stop(); }

void Driver::start(const std::string& master, Waiting waiting) try {
  if (::mkdir(folder_.c_str(), S_IRWXU) != 0) throw std::system_error(errno, std::generic_category(), folder_);
  File(folder_ / "job.py", O_WRONLY | O_CREAT).write({kJob, sizeof kJob});
  link_package(folder_ / "package");
  asio::local::stream_protocol::acceptor acceptor(io_, (folder_ / "socket").string());
  // If Spark held it open, its job would not notice that precis had ended.
  ::fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
  spawn(master);
  error_code outcome = asio::error::would_block;
  acceptor.async_accept(socket_, [&](const error_code& error) { outcome = error; });
  await(outcome, waiting);
  receive(waiting);
} catch (const std::runtime_error& error) {
  fail(ErrorCode::Unavailable, fmt::format("cannot start Spark from {}: {}", folder_.string(), error.what()));
}

void Driver::spawn(const std::string& master) {
  std::vector<std::string> words{"spark-submit", "--master",         master, "--deploy-mode", "client", "--name",
                                 "precis",       folder_ / "job.py", folder_};
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log_path().c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600);
  ::posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  // A group of its own, so that Ctrl-C at the prompt spares an idle Spark, and one signal ends Java and Python.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = ::posix_spawnp(&process_, arguments[0], &files, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error == 0) return;
  process_ = 0;
  fail(ErrorCode::Unavailable, "--spark needs spark-submit on PATH: " + std::generic_category().message(error));
}

void Driver::send(std::string_view lines) {
  error_code error;
  asio::write(socket_, asio::buffer(lines), error);
  if (error) fail_as_logged();
}

std::vector<std::string> Driver::receive(Waiting waiting) {
  error_code outcome = asio::error::would_block;
  asio::async_read_until(socket_, asio::dynamic_buffer(received_), '\n',
                         [&](const error_code& error, std::size_t) { outcome = error; });
  await(outcome, waiting);
  error_code ignored;
  asio::read(socket_, asio::dynamic_buffer(received_), asio::transfer_exactly(socket_.available(ignored)), ignored);
  const std::size_t end = received_.rfind('\n');
  std::vector<std::string> lines = absl::StrSplit(std::string_view(received_).substr(0, end), '\n');
  received_.erase(0, end + 1);
  return lines;
}

// After a failure the operation is still pending, so the driver must not be used again.
void Driver::await(const error_code& outcome, Waiting waiting) {
  for (io_.restart(); io_.run_for(Cancellation::kCheckEvery), outcome == asio::error::would_block; waiting()) {
    if (has_ended(process_)) fail_as_logged();
  }
  if (outcome) fail_as_logged();
}

void Driver::fail_as_logged() {
  // It may not have said why yet.
  for (int waits = 0; waits < 100 && !has_ended(process_); ++waits)
    std::this_thread::sleep_for(Cancellation::kCheckEvery);
  const RE2 complaint(R"((?:ERROR \w+|Exception|Error): (.+))");
  std::ifstream log(log_path());
  std::string cause = "spark-submit has ended";
  for (std::string line; std::getline(log, line) && !RE2::PartialMatch(line, complaint, &cause);) {
    if (!line.empty()) cause = line;
  }
  fail_with(cause);
}

void Driver::fail_with(std::string_view cause) {
  log_.keep();
  fail(ErrorCode::Unavailable, fmt::format("Spark failed: {} (its log is {})", cause, log_path().string()));
}

void Driver::stop() {
  if (process_ != 0) {
    ::kill(-process_, SIGTERM);
    while (::waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace precis::spark
