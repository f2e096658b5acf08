#pragma once

#include <string_view>

#include "http/message.h"
#include "sql/execution.h"

// The headers with which a client chooses the route of its query, and is told of it. PromQL and SQL have the same.
namespace precis::server {

inline constexpr std::string_view kModeHeader = "X-Precis-Mode";
inline constexpr std::string_view kExecutionHeader = "X-Precis-Execution";
inline constexpr std::string_view kReasonHeader = "X-Precis-Forward-Reason";
inline constexpr std::string_view kAccuracyHeader = "X-Precis-Accuracy";

using sql::Mode;

// Fails on an unknown one.
Mode mode_of(const http::Request& request);

// For an answer of precis's own.
void describe_answer(http::Response& response, std::string_view execution, std::int64_t reused, std::int64_t built,
                     std::string_view accuracy);

}  // namespace precis::server
