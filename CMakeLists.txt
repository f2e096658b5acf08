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

foreach(package absl CLI11 Crc32c fmt highs hwy mimalloc re2 Snappy spdlog yaml-cpp)
  find_package(${package} CONFIG REQUIRED)
endforeach()
find_package(Boost CONFIG REQUIRED COMPONENTS json url)
find_package(OpenSSL REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)

# Each folder of src/ is a library that links only the folders below it.
function(precis_folder name)
  file(GLOB sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  add_library(precis_${name} STATIC ${sources})
  target_include_directories(precis_${name} PUBLIC src)
  target_link_libraries(precis_${name} PUBLIC ${ARGN})
endfunction()

precis_folder(base absl::function_ref absl::strings fmt::fmt)
precis_folder(http precis_base Boost::url OpenSSL::SSL spdlog::spdlog ${ISAL_LIBRARY})
precis_folder(summary precis_base Boost::headers Crc32c::crc32c hwy::hwy_contrib)
precis_folder(planner precis_summary Boost::json highs::highs yaml-cpp::yaml-cpp)
precis_folder(promql precis_planner absl::time re2::re2)
# GCC takes fmt's writes through a plain pointer for overruns.
set_source_files_properties(src/promql/number_format.cpp src/metrics/reply.cpp PROPERTIES COMPILE_OPTIONS -Wno-array-bounds)
precis_folder(metrics precis_promql precis_http Boost::json Crc32c::crc32c Snappy::snappy)
precis_folder(server precis_metrics)

file(GLOB commands CONFIGURE_DEPENDS src/cli/*_command.cpp)
add_executable(precis src/cli/main.cpp ${commands})
target_link_libraries(precis PRIVATE precis_server CLI11::CLI11)
target_compile_definitions(precis PRIVATE CLI11_COMPILE PRECIS_VERSION="${PROJECT_VERSION}")
if(NOT PRECIS_SANITIZE)
  target_sources(precis PRIVATE src/cli/allocator.cpp)
  target_link_libraries(precis PRIVATE mimalloc)
endif()

add_subdirectory(tests)

add_executable(sketch-bench EXCLUDE_FROM_ALL bench/sketch_bench.cpp)
target_link_libraries(sketch-bench PRIVATE precis_summary)
