cmake_minimum_required(VERSION 3.29)
project(precis VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(PRECIS_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")

# A fused multiply-add would change last bits that Prometheus keeps.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_compile_options(-march=x86-64-v2)
endif()
if(PRECIS_SANITIZE)
  add_compile_options(-fsanitize=${PRECIS_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${PRECIS_SANITIZE})
endif()

# Some of these packages set it. Left to them, a second configure would change the flags and rebuild everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)
foreach(package absl CLI11 Crc32c fmt highs hwy mimalloc re2 Snappy spdlog yaml-cpp)
  find_package(${package} CONFIG REQUIRED)
endforeach()
find_package(Boost CONFIG REQUIRED COMPONENTS json url)
find_package(ICU REQUIRED COMPONENTS i18n)
find_package(OpenSSL REQUIRED)
foreach(library duckdb edit isal xxhash)
  string(TOUPPER ${library} name)
  find_library(${name}_LIBRARY ${library} REQUIRED)
endforeach()

# conda-forge's libduckdb has no headers. Those of the same version are in DuckDB's own npm package.
set(duckdb_package ${PROJECT_SOURCE_DIR}/build/duckdb-1.4.3)
set(duckdb_headers package/src/duckdb/src/include package/src/duckdb/extension/core_functions/include)
if(NOT EXISTS ${duckdb_package}/unpacked)
  find_program(NPM npm REQUIRED)
  file(MAKE_DIRECTORY ${duckdb_package})
  execute_process(COMMAND ${NPM} pack --silent duckdb@1.4.3 WORKING_DIRECTORY ${duckdb_package} OUTPUT_QUIET
                  COMMAND_ERROR_IS_FATAL ANY)
  file(SHA256 ${duckdb_package}/duckdb-1.4.3.tgz digest)
  if(NOT digest STREQUAL "502bcc065fabfd50fece0549300d2710063ea540e74a2c57e6c7d36342227186")
    message(FATAL_ERROR "npm's duckdb@1.4.3 is not the package that precis was built against")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${duckdb_package}/duckdb-1.4.3.tgz DESTINATION ${duckdb_package} PATTERNS ${duckdb_headers})
  file(TOUCH ${duckdb_package}/unpacked)
endif()
list(TRANSFORM duckdb_headers PREPEND ${duckdb_package}/)
add_library(duckdb SHARED IMPORTED)
set_target_properties(duckdb PROPERTIES IMPORTED_LOCATION ${DUCKDB_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES "${duckdb_headers}")

# Each folder of src/ is a library that links only the folders below it.
function(precis_folder name)
  file(GLOB sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  add_library(precis_${name} STATIC ${sources})
  target_include_directories(precis_${name} PUBLIC src)
  target_link_libraries(precis_${name} PUBLIC ${ARGN})
endfunction()

precis_folder(base absl::function_ref absl::strings Boost::headers Crc32c::crc32c fmt::fmt)
precis_folder(http precis_base Boost::url OpenSSL::SSL spdlog::spdlog ${ISAL_LIBRARY})
precis_folder(summary precis_base Boost::headers Crc32c::crc32c hwy::hwy_contrib)
# Highway compiles it once for each instruction set, by including it again.
set_source_files_properties(src/summary/lanes.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
precis_folder(planner precis_summary Boost::json highs::highs yaml-cpp::yaml-cpp)
precis_folder(promql precis_planner absl::time re2::re2)
# GCC takes fmt's writes through a plain pointer for overruns.
set_source_files_properties(src/promql/number_format.cpp src/metrics/reply.cpp PROPERTIES COMPILE_OPTIONS -Wno-array-bounds)
precis_folder(metrics precis_promql precis_http Boost::json Crc32c::crc32c Snappy::snappy)
precis_folder(tables precis_summary duckdb Boost::json ICU::i18n re2::re2 spdlog::spdlog ${XXHASH_LIBRARY})
if(NOT PRECIS_SANITIZE)
  target_compile_definitions(precis_tables PRIVATE PRECIS_MIMALLOC)
  target_link_libraries(precis_tables PRIVATE mimalloc)
endif()
precis_folder(sql precis_tables precis_planner)
# Each compiles as two units, one with DuckDB's headers and one without, which halves the time of a cold build and lint.
foreach(folder tables sql)
  set_target_properties(precis_${folder} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources precis_${folder} SOURCES)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP plain)
endforeach()
set_source_files_properties(src/tables/connection.cpp src/tables/engine.cpp src/tables/native_aggregates.cpp
                            src/tables/scans.cpp src/tables/sketch_aggregates.cpp src/sql/analysis.cpp
                            src/sql/bound_plan.cpp src/sql/classify.cpp src/sql/emit.cpp src/sql/executor.cpp
                            src/sql/pipeline.cpp PROPERTIES UNITY_GROUP duckdb)
precis_folder(postgres precis_sql precis_http absl::time)
precis_folder(spark precis_tables)
# The C library must be the one that a machine's loader belongs to, so neither the package nor Spark ships it.
set(system_libraries "^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util|nss_[a-z]+))[.]so")
target_compile_definitions(precis_spark PRIVATE PRECIS_SYSTEM_LIBRARIES="${system_libraries}")
precis_folder(standalone precis_metrics)
precis_folder(rules precis_metrics ${XXHASH_LIBRARY})
precis_folder(importer precis_metrics precis_sql)
set_target_properties(precis_importer precis_rules precis_spark precis_standalone PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
precis_folder(server precis_postgres precis_rules precis_standalone)
include(cmake/page.cmake)

file(GLOB commands CONFIGURE_DEPENDS src/cli/*_command.cpp)
add_executable(precis src/cli/main.cpp src/cli/terminal.cpp ${commands})
target_link_libraries(precis PRIVATE precis_importer precis_server precis_spark CLI11::CLI11 ${EDIT_LIBRARY})
# At each start the loader looks up 20,000 symbols of DuckDB's, and tries the libraries in this order.
target_link_options(precis PRIVATE LINKER:${DUCKDB_LIBRARY},--as-needed)
target_compile_definitions(precis PRIVATE CLI11_COMPILE PRECIS_VERSION="${PROJECT_VERSION}")
if(NOT PRECIS_SANITIZE)
  target_sources(precis PRIVATE src/cli/allocator.cpp)
  target_link_libraries(precis PRIVATE mimalloc)
endif()

# Each has the bodies of a library's functions.
set_source_files_properties(src/cli/main.cpp src/cli/allocator.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

include(cmake/install.cmake)
add_subdirectory(tests)

add_executable(sketch-bench EXCLUDE_FROM_ALL bench/sketch_bench.cpp)
target_link_libraries(sketch-bench PRIVATE precis_summary)
