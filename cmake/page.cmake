# Builds the page of src/page into precis_server, with its libraries, so that it needs no network.
include(${CMAKE_CURRENT_LIST_DIR}/npm.cmake)
precis_npm_package(uplot 1.6.32 4b8a8191e425658e3ea8c8c1314b0fc679c861ee3a1af2b20c7b16ba50b5133d)
precis_npm_package(@dagrejs/dagre 3.1.5 dc352ee4e09d57d057d1770426dde7a3e5a736cbf6b82dda228e8abf5929df89)
precis_npm_package(@dagrejs/graphlib 4.1.0 3a79ca58315bc3d2940cd402f1f618a91c747d880c14687f516de68538fb376f)
precis_npm_package(typescript 5.9.3 10e108c9cf7d5f2879053dff18515fb405abf2ccef63eaaf017d9c571687a1d3)
precis_npm_package(prettier 3.10.3 ffa3b7561988ecf005bf73684c2a04364470f11c8c12834224bc8915d797467c)
find_program(NODE node REQUIRED)

set(page_source ${PROJECT_SOURCE_DIR}/src/page)
set(page_build ${PROJECT_BINARY_DIR}/page)
file(GLOB page_scripts CONFIGURE_DEPENDS ${page_source}/*.ts)
add_custom_command(OUTPUT ${page_build}/page.js
                   COMMAND ${NODE} ${precis_npm}/typescript/bin/tsc --project ${page_source} --outFile ${page_build}/page.js
                   DEPENDS ${page_scripts} ${page_source}/tsconfig.json COMMENT "Checking and compiling the page's script")
set(dagre ${precis_npm}/@dagrejs/dagre)
configure_file(${CMAKE_CURRENT_LIST_DIR}/page_files.cpp.in ${page_build}/page_files.cpp @ONLY)
target_sources(precis_server PRIVATE ${page_build}/page_files.cpp)
set_source_files_properties(${page_build}/page_files.cpp PROPERTIES OBJECT_DEPENDS ${page_build}/page.js
                            SKIP_UNITY_BUILD_INCLUSION ON)

set(prettier ${NODE} ${precis_npm}/prettier/bin/prettier.cjs --log-level warn --print-width 120 ${page_source})
add_custom_target(lint-page COMMAND ${prettier} --check DEPENDS ${page_build}/page.js)
add_custom_target(format-page COMMAND ${prettier} --write)
