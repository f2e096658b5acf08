#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "http/body_writer.h"
#include "promql/engine.h"

// Writes results as Prometheus's JSON.
namespace precis::metrics {

// `{"metric":{...}`, with the object still open.
std::string series_head(const promql::Labels& labels);

// `,[time,"value"]`. The caller drops the comma of a series' first point.
void append_point(std::string& out, Time time, double value);

// `,[time,json]`
void append_point(std::string& out, Time time, std::string_view json);
// In seconds, as the API reads and writes it.
std::string time_text(Time time);

// Fails on a value whose slack is more than an answer may have.
void require_close_enough(promql::Value value);

// A reply is its opening, one result, and its closing.
void open_reply(http::BodyWriter& body, std::string_view result_type);
void write_matrix(http::BodyWriter& body, const promql::Matrix& matrix, const promql::Grid& grid);
void write_matrix(http::BodyWriter& body, const std::vector<promql::Series>& matrix);
void write_vector(http::BodyWriter& body, const promql::Matrix& vector, Time time);
void write_text(http::BodyWriter& body, Time time, std::string_view text);
// The notes point into `expr`, which was parsed from `query`. precis's own warning may be empty.
void close_reply(http::BodyWriter& body, const std::vector<promql::Note>& notes, const promql::Expr& expr,
                 std::string_view query, std::string_view own_warning);

// Cuts a whole reply, which is not compressed, to its first series, and adds the upstream's warning if any were cut.
// Fails for an instant vector, whose order precis does not know.
std::string limit_series(std::string reply, std::size_t limit, std::string_view warning);

std::string json_string(std::string_view text);

}  // namespace precis::metrics
