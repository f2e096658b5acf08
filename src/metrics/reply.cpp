#include "metrics/reply.h"

#include <fmt/compile.h>
#include <fmt/ranges.h>
#include <boost/json/serialize.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "base/parallel.h"
#include "promql/lexer.h"
#include "promql/number_format.h"

namespace precis::metrics {
namespace {

// Prometheus shows no more annotations of one kind, and picks them at random.
constexpr std::size_t kNotesShown = 10;

void append_string(std::string& out, std::string_view text) {
  const auto special = [](unsigned char letter) { return letter < ' ' || letter == '"' || letter == '\\'; };
  if (std::ranges::any_of(text, special)) {
    out += json_string(text);
  } else {
    out.append(1, '"').append(text).push_back('"');
  }
}

char* format_time(Time time, char* out) {
  if (time < 0) *out++ = '-';
  const Time size = std::abs(time);
  return size % kSecond == 0 ? fmt::format_to(out, FMT_COMPILE("{}"), size / kSecond)
                             : fmt::format_to(out, FMT_COMPILE("{}.{:03}"), size / kSecond, size % kSecond);
}

// Writes a list of `count` series, several at once. `write` leaves the text of a series with no points empty.
void write_list(http::BodyWriter& body, std::size_t count, std::size_t points_each,
                absl::FunctionRef<void(std::size_t, std::string&)> write) {
  std::vector<std::string> texts(count);
  parallel_for(count, 100 + (50 * static_cast<double>(points_each)),
               [&](std::size_t index) { write(index, texts[index]); });
  std::string_view separator;
  body.append("[");
  for (std::string& text : texts) {
    if (text.empty()) continue;
    body.append(std::exchange(separator, ","));
    body.append(std::exchange(text, {}));
  }
  body.append("]");
}

void wrap_points(const promql::Labels& labels, std::string& points) {
  if (!points.empty()) points.replace(0, 1, series_head(labels) + R"(,"values":[)").append("]}");
}

// The arguments of each operator, in the order in which the upstream finishes the operators.
void list_as_finished(const promql::Expr& expr, std::vector<const promql::Expr*>& order) {
  for (const promql::Expr& argument : expr.args) list_as_finished(argument, order);
  for (const promql::Expr& argument : expr.args) order.push_back(&argument);
}

}  // namespace

std::string json_string(std::string_view text) { return boost::json::serialize(boost::json::string_view(text)); }

std::string series_head(const promql::Labels& labels) {
  std::string head = R"({"metric":{)";
  head.reserve((2 * labels.bytes().size()) + 64);
  for (const auto [name, value] : labels) {
    if (head.back() != '{') head += ',';
    append_string(head, name);
    head += ':';
    append_string(head, value);
  }
  return head += '}';
}

void append_point(std::string& out, Time time, double value) {
  std::array<char, 32 + promql::kLongestSampleText> point;
  char* end = format_time(time, std::ranges::copy(std::string_view(",["), point.data()).out);
  end = promql::format_sample(value, std::ranges::copy(std::string_view(",\""), end).out);
  out.append(point.data(), std::ranges::copy(std::string_view("\"]"), end).out);
}

void append_point(std::string& out, Time time, std::string_view json) {
  std::array<char, 32> digits{};
  out.append(",[").append(digits.data(), format_time(time, digits.data())).append(",").append(json).append("]");
}

std::string time_text(Time time) {
  std::array<char, 32> digits{};
  return {digits.data(), format_time(time, digits.data())};
}

// None of these marks can stand inside a JSON string, where its quotes would be escaped.
std::string limit_series(std::string reply, std::size_t limit, std::string_view warning) {
  std::size_t cut = 0;
  for (std::size_t kept = 0; kept < limit && cut != std::string::npos; ++kept)
    cut = reply.find(R"(]},{"metric":{)", cut + 1);
  if (cut == std::string::npos) return reply;
  if (!reply.starts_with(R"({"status":"success","data":{"resultType":"matrix")"))
    promql::undecided("a vector that is cut to a limit");
  // A label's value can hold any brackets, but nothing after the last series' points is a label.
  const std::size_t last_points = std::max(reply.rfind(R"(,"values":[)") + 1, reply.rfind(R"(,"histograms":[)") + 1);
  reply.erase(cut, reply.find("]]}]}", last_points) + 1 - cut);
  constexpr std::string_view kWarnings = R"(]},"warnings":[)";
  if (const std::size_t list = reply.find(kWarnings, cut); list != std::string::npos) {
    return reply.insert(list + kWarnings.size(), json_string(warning) + ",");
  }
  return reply.insert(reply.size() - 1, R"(,"warnings":[)" + json_string(warning) + "]");
}

void require_close_enough(promql::Value value) {
  if (!promql::is_close_enough(value)) promql::undecided("a value");
}

void open_reply(http::BodyWriter& body, std::string_view result_type) {
  body.append(fmt::format(R"({{"status":"success","data":{{"resultType":"{}","result":)", result_type));
}

void write_matrix(http::BodyWriter& body, const promql::Matrix& matrix, const promql::Grid& grid) {
  std::vector<std::size_t> order(matrix.rows());
  std::ranges::iota(order, 0);
  std::ranges::sort(order, {}, [&](std::size_t index) { return matrix.labels[index].bytes(); });
  write_list(body, order.size(), grid.count, [&](std::size_t index, std::string& text) {
    const promql::ConstRow row = matrix.row(order[index]);
    for (std::size_t step = 0; step < row.size(); ++step) {
      if (!row.has(step)) continue;
      require_close_enough(row[step]);
      append_point(text, grid.at(step), row.values[step]);
    }
    wrap_points(matrix.labels[order[index]], text);
  });
}

void write_matrix(http::BodyWriter& body, const std::vector<promql::Series>& matrix) {
  write_list(body, matrix.size(), matrix.empty() ? 0 : matrix.front().samples.size(),
             [&](std::size_t index, std::string& text) {
               for (const auto& [time, value] : matrix[index].samples) append_point(text, time, value);
               wrap_points(matrix[index].labels, text);
             });
}

void write_vector(http::BodyWriter& body, const promql::Matrix& vector, Time time) {
  write_list(body, vector.rows(), 1, [&](std::size_t index, std::string& text) {
    const promql::Value value = vector.row(index)[0];
    if (value.absent()) return;
    require_close_enough(value);
    text = series_head(vector.labels[index]) += R"(,"value")";
    const std::size_t comma = text.size();
    append_point(text, time, value.value);
    text[comma] = ':';
    text += '}';
  });
}

void write_text(http::BodyWriter& body, Time time, std::string_view text) {
  body.append(fmt::format("[{},{}]", time_text(time), json_string(text)));
}

void close_reply(http::BodyWriter& body, const std::vector<promql::Note>& notes, const promql::Expr& expr,
                 std::string_view query, std::string_view own_warning) {
  using Kind = promql::NoteStyle::Kind;
  body.append("}");
  std::vector<const promql::Expr*> order;
  if (!notes.empty()) list_as_finished(expr, order);
  for (const auto& [kind, key] : {std::pair(Kind::Warning, "warnings"), std::pair(Kind::Info, "infos")}) {
    // Of the places that raise one text, the upstream names the one that it evaluates last.
    std::map<std::string_view, std::size_t> last_turn;
    for (const promql::Note& note : notes) {
      if (note.kind != kind || std::ranges::none_of(note.steps, std::identity())) continue;
      if (note.text.empty()) fail(ErrorCode::Unsupported, "the upstream adds an annotation that precis cannot word");
      const auto turn =
          static_cast<std::size_t>(std::ranges::find(order, note.node, &promql::Expr::id) - order.begin());
      last_turn[note.text] = std::max(last_turn[note.text], turn);
    }
    if (last_turn.size() > kNotesShown) fail(ErrorCode::Unsupported, "the upstream would cut its list of annotations");
    std::vector<std::string> texts;
    for (const auto& [text, turn] : last_turn) {
      texts.push_back(json_string(fmt::format("{} ({})", text, promql::locate(query, order.at(turn)->position))));
    }
    if (kind == Kind::Warning && !own_warning.empty()) texts.push_back(json_string(own_warning));
    if (!texts.empty()) body.append(fmt::format(R"(,"{}":[{}])", key, fmt::join(texts, ",")));
  }
  body.append("}");
}

}  // namespace precis::metrics
