# Two components: `libraries`, for other CMake projects, and `program`, which runs from wherever it is put.
include(CMakePackageConfigHelpers)

foreach(folder base summary planner)
  set_target_properties(precis_${folder} PROPERTIES EXPORT_NAME ${folder} INTERFACE_COMPILE_FEATURES cxx_std_23
    INTERFACE_INCLUDE_DIRECTORIES "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>;$<INSTALL_INTERFACE:include/precis>")
  install(TARGETS precis_${folder} EXPORT precis ARCHIVE DESTINATION lib COMPONENT libraries)
  install(DIRECTORY src/${folder} DESTINATION include/precis COMPONENT libraries FILES_MATCHING PATTERN *.h)
endforeach()
install(EXPORT precis NAMESPACE precis:: FILE precis-targets.cmake DESTINATION lib/cmake/precis COMPONENT libraries)
write_basic_package_version_file(precis-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/precis-config.cmake ${PROJECT_BINARY_DIR}/precis-config-version.cmake
        DESTINATION lib/cmake/precis COMPONENT libraries)

# Every shared library but the C library's comes along, in a folder of its own so that it shadows none of the system's.
cmake_path(GET DUCKDB_LIBRARY PARENT_PATH environment_libraries)
cmake_path(GET environment_libraries PARENT_PATH environment)
install(PROGRAMS $<TARGET_FILE:precis> DESTINATION bin COMPONENT program)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/doc/precis COMPONENT program)
install(DIRECTORY docs DESTINATION share/doc/precis COMPONENT program)
install(FILES packaging/precis.service packaging/grafana-dashboard.json DESTINATION share/precis COMPONENT program)
install(CODE "set(environment [[${environment}]])\nset(npm [[${precis_npm}]])\nset(built [[$<TARGET_FILE:precis>]])"
        CODE "set(system_libraries [[${system_libraries}]])"
        SCRIPT cmake/bundle.cmake COMPONENT program)
