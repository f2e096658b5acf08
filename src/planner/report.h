#pragma once

#include <span>
#include <string>

#include "planner/plan.h"

// A plan for these queries, for a program, for a person, and for Graphviz.
namespace precis::planner {

std::string report_json(std::span<const Query> queries, const Plan& plan);

enum class Detail : std::uint8_t { Brief, Rejections };
std::string report_text(std::span<const Query> queries, const Plan& plan, Detail detail);

std::string report_dot(std::span<const Query> queries, const Plan& plan);

}  // namespace precis::planner
