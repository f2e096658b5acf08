#pragma once

#include <algorithm>

#include "base/error.h"
#include "base/time.h"

namespace precis::metrics {

inline constexpr int kFailuresForgiven = 2;

// One failure may be chance, and costs little. From the third in a row, a query pauses for twice as long each time.
template <class State>
void note_failure(State& state, const Error& error) {
  constexpr int kDoublings = 8;
  if (error.code == ErrorCode::Cancelled) return;
  state.failure = error;
  // Finding out that the samples do not fit takes a long read, so that is not tried again soon.
  state.failures += error.code == ErrorCode::TooLarge ? kDoublings : 1;
  // An upstream that is away makes forwarding fail too, and should be served again as soon as it is back.
  if (state.failures <= kFailuresForgiven || error.code == ErrorCode::Unavailable) return;
  state.paused_until =
      Clock::now() + std::chrono::seconds(1 << std::min(state.failures - kFailuresForgiven, kDoublings));
}

}  // namespace precis::metrics
