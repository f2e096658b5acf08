find_package(GTest CONFIG REQUIRED)
file(GLOB unit_tests CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit-tests EXCLUDE_FROM_ALL ${unit_tests})
target_link_libraries(unit-tests PRIVATE precis_server GTest::gtest_main)
