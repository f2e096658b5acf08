#include "fuzz.h"
#include "promql/lexer.h"
#include "promql/parser.h"
#include "promql/printer.h"

using namespace precis::promql;

// Whatever parses prints as text that parses to the same tree.
void fuzz(std::string_view input) {
  static const Dialect newest = lenient_dialect();
  static const Dialect oldest{.quoted_names = false, .quoted_grouping = false, .durations_are_numbers = false};
  comments_in(input);
  const auto expr = parse(input, input.size() % 4 == 0 ? oldest : newest, Setting{.step = 15'000, .range = 3'600'000});
  if (!expr) return;
  const std::string printed = print(*expr);
  const auto again = parse(printed, newest);
  // Printing adds parentheses, which may pass the limit on nesting.
  if (!again && again.error().code == precis::ErrorCode::TooLarge) return;
  require(again && print(*again) == printed,
          printed + (again ? " reads back as " + print(*again) : ": " + again.error().message));
}
