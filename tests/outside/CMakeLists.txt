# A project that knows precis only as it is installed.
cmake_minimum_required(VERSION 3.29)
project(outside LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(precis 0.1 CONFIG REQUIRED)
add_executable(outside main.cc)
target_link_libraries(outside PRIVATE precis::summary precis::planner)
