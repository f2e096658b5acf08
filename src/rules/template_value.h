#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "rules/template.h"

// The values that templates compute with, and how Go's fmt prints them.
namespace precis::rules::templates {

inline constexpr std::size_t kTextBytesLimit = 1 << 20;

// What `.` is at the top of a template.
struct Root {};
using Vector = std::shared_ptr<const Samples>;
using Value = std::variant<Root, bool, std::int64_t, double, std::string, promql::Labels, Sample, Vector>;
using Values = std::span<const Value>;

[[noreturn]] void refuse(std::string cause);
std::string_view type_name(const Value& value);
bool is_true(const Value& value);

template <class Type>
const Type& as(const Value& value) {
  if (const Type* found = std::get_if<Type>(&value)) return *found;
  refuse(std::string("expected ").append(type_name(Type())).append(", got ").append(type_name(value)));
}

// Fails past the limit.
void append(std::string& text, std::string_view more);

std::string print(const Value& value);
std::string print_formatted(std::string_view format, Values values);
// Fails on a verb or a flag that Go has and precis lacks.
void check_format(std::string_view format);

}  // namespace precis::rules::templates
