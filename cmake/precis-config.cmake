# Gives precis::summary and precis::planner.
include(CMakeFindDependencyMacro)
foreach(package absl Crc32c fmt highs hwy yaml-cpp)
  find_dependency(${package} CONFIG)
endforeach()
find_dependency(Boost CONFIG COMPONENTS json)
include(${CMAKE_CURRENT_LIST_DIR}/precis-targets.cmake)
