#include "promql/functions.h"

#include <algorithm>
#include <array>

#include "promql/dialect.h"

namespace precis::promql {
namespace {

using Id = FunctionId;
namespace intent = summary::intent;

constexpr auto kFunctions = std::to_array<Function>({
    {"rate", Id::Rate, "m", intent::Increase{}},
    {"increase", Id::Increase, "m", intent::Increase{}},
    {"delta", Id::Delta, "m", intent::Increase{}},
    {"irate", Id::Irate, "m", intent::Newest{}},
    {"idelta", Id::Idelta, "m", intent::Newest{}},
    {"resets", Id::Resets, "m", intent::Changes{}},
    {"changes", Id::Changes, "m", intent::Changes{}},
    {"deriv", Id::Deriv, "m", intent::Regression{}},
    {"predict_linear", Id::PredictLinear, "ms", intent::Regression{}},
    {"holt_winters", Id::Smoothing, "mss", {}, Type::Vector, "holt_winters(vector(1)[1m:10s], 0.5, 0.5)"},
    {"double_exponential_smoothing",
     Id::Smoothing,
     "mss",
     {},
     Type::Vector,
     "double_exponential_smoothing(vector(1)[1m:10s], 0.5, 0.5)"},
    {"sum_over_time", Id::SumOverTime, "m", intent::Sum{}},
    {"count_over_time", Id::CountOverTime, "m", intent::Count{}},
    {"avg_over_time", Id::AvgOverTime, "m", intent::Average{}},
    {"min_over_time", Id::MinOverTime, "m", intent::Minimum{}},
    {"max_over_time", Id::MaxOverTime, "m", intent::Maximum{}},
    {"stddev_over_time", Id::StddevOverTime, "m", intent::Variance{}},
    {"stdvar_over_time", Id::StdvarOverTime, "m", intent::Variance{}},
    {"quantile_over_time", Id::QuantileOverTime, "sm", intent::Quantile{}},
    {"mad_over_time", Id::MadOverTime, "m", {}, Type::Vector, "mad_over_time(vector(time())[1m:10s])"},
    {"first_over_time", Id::FirstOverTime, "m", intent::Increase{}, Type::Vector,
     "first_over_time(vector(time())[1m:10s])"},
    {"last_over_time", Id::LastOverTime, "m", intent::Newest{}},
    {"present_over_time", Id::PresentOverTime, "m", intent::Count{}},
    {"absent_over_time", Id::AbsentOverTime, "m", intent::Count{}},

    {"abs", Id::Abs, "v"},
    {"ceil", Id::Ceil, "v"},
    {"floor", Id::Floor, "v"},
    {"round", Id::Round, "vs?"},
    {"sgn", Id::Sgn, "v"},
    {"sqrt", Id::Sqrt, "v"},
    {"exp", Id::Exp, "v"},
    {"ln", Id::Ln, "v"},
    {"log2", Id::Log2, "v"},
    {"log10", Id::Log10, "v"},
    {"sin", Id::Sin, "v"},
    {"cos", Id::Cos, "v"},
    {"tan", Id::Tan, "v"},
    {"asin", Id::Asin, "v"},
    {"acos", Id::Acos, "v"},
    {"atan", Id::Atan, "v"},
    {"sinh", Id::Sinh, "v"},
    {"cosh", Id::Cosh, "v"},
    {"tanh", Id::Tanh, "v"},
    {"asinh", Id::Asinh, "v"},
    {"acosh", Id::Acosh, "v"},
    {"atanh", Id::Atanh, "v"},
    {"rad", Id::Rad, "v"},
    {"deg", Id::Deg, "v"},
    {"clamp", Id::Clamp, "vss"},
    {"clamp_min", Id::ClampMin, "vs"},
    {"clamp_max", Id::ClampMax, "vs"},
    {"minute", Id::Minute, "v?"},
    {"hour", Id::Hour, "v?"},
    {"day_of_week", Id::DayOfWeek, "v?"},
    {"day_of_month", Id::DayOfMonth, "v?"},
    {"day_of_year", Id::DayOfYear, "v?", {}, Type::Vector, "day_of_year()"},
    {"days_in_month", Id::DaysInMonth, "v?"},
    {"month", Id::Month, "v?"},
    {"year", Id::Year, "v?"},

    {"time", Id::Time, "", {}, Type::Scalar},
    {"pi", Id::Pi, "", {}, Type::Scalar},
    {"scalar", Id::Scalar, "v", {}, Type::Scalar},
    {"vector", Id::Vector, "s"},
    {"timestamp", Id::Timestamp, "v"},
    {"absent", Id::Absent, "v"},
    {"sort", Id::Sort, "v"},
    {"sort_desc", Id::SortDesc, "v"},
    {"label_replace", Id::LabelReplace, "vtttt"},
    {"label_join", Id::LabelJoin, "vttt*"},
    {"histogram_quantile", Id::HistogramQuantile, "sv"},
    {"histogram_fraction", Id::HistogramFraction, "ssv"},

    // These pass over float samples, and the engine sees no others.
    {"histogram_count", Id::OfNativeHistogram, "v", {}, Type::Vector, "histogram_count(vector(1))"},
    {"histogram_sum", Id::OfNativeHistogram, "v", {}, Type::Vector, "histogram_sum(vector(1))"},
    {"histogram_avg", Id::OfNativeHistogram, "v", {}, Type::Vector, "histogram_avg(vector(1))"},
    {"histogram_stddev", Id::OfNativeHistogram, "v", {}, Type::Vector, "histogram_stddev(vector(1))"},
    {"histogram_stdvar", Id::OfNativeHistogram, "v", {}, Type::Vector, "histogram_stdvar(vector(1))"},

    {"start", Id::Start, "", {}, Type::Scalar, "vector(start())"},
    {"end", Id::End, "", {}, Type::Scalar, "vector(end())"},
    {"step", Id::Step, "", {}, Type::Scalar, "vector(step())"},
    {"range", Id::Range, "", {}, Type::Scalar, "vector(range())"},
    {"min_of", Id::MinOf, "ss", {}, Type::Scalar, "vector(min_of(1, 2))"},
    {"max_of", Id::MaxOf, "ss", {}, Type::Scalar, "vector(max_of(1, 2))"},
});

}  // namespace

std::span<const Function> all_functions() { return kFunctions; }

const Function* find_function(std::string_view name) {
  const auto* found = std::ranges::find(kFunctions, name, &Function::name);
  return found == kFunctions.end() ? nullptr : found;
}

Dialect lenient_dialect() {
  Dialect dialect{.duration_arithmetic = true, .duration_functions = true};
  for (const Function& function : kFunctions) {
    if (!function.probe.empty()) dialect.optional_functions.emplace(function.name);
  }
  return dialect;
}

}  // namespace precis::promql
