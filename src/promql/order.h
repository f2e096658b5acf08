#pragma once

#include <cstdint>

namespace precis::promql {

// How the samples of a window are added up.
enum class Order : std::uint8_t {
  Fastest,    // Long windows are merged from parts, which leaves slack.
  Upstreams,  // One by one.
};

}  // namespace precis::promql
