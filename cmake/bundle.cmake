# Runs at install time, to put beside the program all that it needs. install.cmake sets the variables.
set(root $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})
cmake_path(ABSOLUTE_PATH root)

set(binutils ${environment}/bin/x86_64-conda-linux-gnu-)

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

cmake_policy(SET CMP0207 NEW)  # Normalises paths such as lib/./libicudata.so.
set(CMAKE_GET_RUNTIME_DEPENDENCIES_PLATFORM linux+elf)
set(CMAKE_GET_RUNTIME_DEPENDENCIES_COMMAND ${binutils}objdump)
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${built} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES ${system_libraries})
file(INSTALL ${libraries} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/precis FOLLOW_SYMLINK_CHAIN MESSAGE_NEVER)
if(CMAKE_INSTALL_DO_STRIP)
  run(${binutils}strip --strip-debug ${root}/bin/precis)
endif()
run(${environment}/bin/patchelf --force-rpath --set-rpath $ORIGIN/../lib/precis ${root}/bin/precis)

# For the prompt of `precis sql`.
file(GLOB terminals RELATIVE ${environment}/share ${environment}/share/terminfo/*/*)
list(FILTER terminals INCLUDE REGEX "/((xterm|screen|tmux)(-256color)?|alacritty|dumb|linux|vt100|vt220)$")
foreach(terminal ${terminals})
  cmake_path(GET terminal PARENT_PATH folder)
  file(MAKE_DIRECTORY ${root}/share/precis/${folder})
  file(COPY_FILE ${environment}/share/${terminal} ${root}/share/precis/${terminal})
endforeach()

set(shells bash zsh fish)
set(places bash-completion/completions/precis zsh/site-functions/_precis fish/vendor_completions.d/precis.fish)
foreach(shell place IN ZIP_LISTS shells places)
  execute_process(COMMAND ${built} completion ${shell} OUTPUT_VARIABLE script COMMAND_ERROR_IS_FATAL ANY)
  file(WRITE ${root}/share/${place} "${script}")
endforeach()

run(${environment}/bin/python ${CMAKE_CURRENT_LIST_DIR}/../scripts/licenses.py ${environment} ${npm}
    ${root}/share/doc/precis/licenses ${libraries})
