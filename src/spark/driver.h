#pragma once

#include <sys/types.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>

#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

#include "base/file.h"

namespace precis::spark {

// A running `spark-submit` of job.py, and the socket to it. The job ends with this object, or with this process.
class Driver {
 public:
  // Called many times a second during a wait. It fails to end it.
  using Waiting = absl::FunctionRef<void()>;

  // Returns once Spark is ready for work.
  Driver(const std::string& master, Waiting waiting);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver();

  void send(std::string_view lines);
  // All that have come, and at least one.
  std::vector<std::string> receive(Waiting waiting);

  const Path& log_path() const { return log_.path(); }
  // Keeps Spark's log, and names it after the cause.
  [[noreturn]] void fail_with(std::string_view cause);

 private:
  void start(const std::string& master, Waiting waiting);
  void spawn(const std::string& master);
  void await(const boost::system::error_code& outcome, Waiting waiting);
  [[noreturn]] void fail_as_logged();
  void stop();

  Path folder_;
  ScratchFile log_;
  pid_t process_ = 0;
  boost::asio::io_context io_;
  boost::asio::local::stream_protocol::socket socket_{io_};
  std::string received_;
};

}  // namespace precis::spark
