#include "spark/task.h"

#include <fmt/format.h>
#include <unistd.h>

#include <thread>

#include "spark/messages.h"
#include "tables/partial.h"

namespace precis::spark {
namespace {

// The machine's other cores run other tasks, and a query may take twice its limit.
std::uint64_t memory_for(unsigned threads) {
  const auto machine = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  return machine / 3 / std::max(std::thread::hardware_concurrency(), threads) * threads;
}

bool is_in_place(const Order& order) {
  std::error_code missing;
  return std::filesystem::file_size(order.file, missing) == order.segment.bytes;
}

Receipt carry_out(tables::Connection& connection, const Heading& heading, const Order& order) {
  const tables::Partial partial{&heading.views.at(order.view), std::make_shared<tables::Segment>(order.segment)};
  const Result<tables::StateFile> state = attempt(
      [&] { return tables::build_partial(connection, heading.schema, partial, order.file, heading.state_folder); });
  // The caller can tell whether the file has changed, or is not shared.
  if (!is_in_place(order)) return {order.number, {}, Error{ErrorCode::Unavailable, "an executor does not see it"}};
  if (state) return {order.number, *state};
  const Error& error = state.error();
  if (error.code == ErrorCode::Unavailable || error.code == ErrorCode::TooLarge) throw Failure(error);
  return {order.number, {}, error};
}

}  // namespace

void run_task(std::istream& orders, std::ostream& receipts, unsigned threads) {
  std::string line;
  std::getline(orders, line);
  const auto heading = from_line<Heading>(line);
  if (::access(heading.state_folder.c_str(), W_OK) != 0) {
    fail(ErrorCode::Unavailable,
         fmt::format("an executor cannot write to {}: {}; the data folder must be shared with Spark's user, under the "
                     "same path",
                     heading.state_folder, std::generic_category().message(errno)));
  }
  tables::Engine engine({.spill_folder = std::filesystem::absolute("spill-" + tables::random_id()),
                         .memory_limit = memory_for(threads),
                         .threads = threads});
  tables::Connection connection(engine);
  while (std::getline(orders, line)) receipts << to_line(carry_out(connection, heading, from_line<Order>(line)));
  sync_to_disk(heading.state_folder);
}

}  // namespace precis::spark
