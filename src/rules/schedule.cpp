#include "rules/schedule.h"

#include <xxhash.h>

#include <string>

namespace precis::rules {
namespace {

// The hash of the labels {file, name}, in which each text follows its length.
std::uint64_t hash_of(std::string_view file, std::string_view name) {
  std::string bytes;
  for (const std::string_view text : {std::string_view("file"), file, std::string_view("name"), name}) {
    const std::size_t size = text.size();
    if (size >= 255) bytes += '\xFF';
    for (int place = 0; place < (size < 255 ? 1 : 3); ++place) bytes += static_cast<char>(size >> (8 * place));
    bytes += text;
  }
  return XXH64(bytes.data(), bytes.size(), 0);
}

constexpr std::uint64_t kNanosInMilli = 1'000'000;

}  // namespace

Schedule::Schedule(std::string_view file, std::string_view name, Millis interval)
    : interval_(interval),
      phase_(static_cast<Millis>(hash_of(file, name) / kNanosInMilli % static_cast<std::uint64_t>(interval))) {}

}  // namespace precis::rules
