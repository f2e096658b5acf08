find_package(GTest CONFIG REQUIRED)
file(GLOB unit_tests CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit-tests EXCLUDE_FROM_ALL ${unit_tests})
target_link_libraries(unit-tests PRIVATE precis_server GTest::gtest_main)
# These use the planner's namespace, whose names clash with those of the summaries.
set_source_files_properties(unit/planner_test.cpp unit/workload_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB script_runner CONFIGURE_DEPENDS script/*.cpp)
add_executable(promql-script EXCLUDE_FROM_ALL ${script_runner})
target_link_libraries(promql-script PRIVATE precis_promql)

# For `make fuzz`, which builds with Clang. They take only the sources that they reach, which keeps that build short.
set(fuzzed base/interval base/time summary/sorted_values metrics/coverage metrics/series_data metrics/series_table
  metrics/write_request metrics/xor_chunk promql/arithmetic promql/functions promql/labels promql/lexer promql/matcher
  promql/metricsql promql/metricsql_functions promql/metricsql_lexer promql/metricsql_recipe promql/metricsql_subset
  promql/parser promql/printer promql/stitching promql/type_check)
list(TRANSFORM fuzzed REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.cpp")
add_library(fuzzed STATIC EXCLUDE_FROM_ALL ${fuzzed})
set_target_properties(fuzzed PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
target_include_directories(fuzzed PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzzed PUBLIC absl::strings Boost::headers fmt::fmt hwy::hwy_contrib re2::re2 Snappy::snappy)
foreach(name promql metricsql chunk write state)
  add_executable(fuzz-${name} EXCLUDE_FROM_ALL fuzz/${name}.cpp)
  target_link_libraries(fuzz-${name} PRIVATE fuzzed)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endforeach()
