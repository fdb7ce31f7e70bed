# What the Python package holds of the build: the program and its suites, in qcheck/native. With
# QCHECK_BUNDLE_FROM, also the libraries that it takes from that conda environment, and their licences.
install(TARGETS qcheck)
install(DIRECTORY suites/ DESTINATION ${CMAKE_INSTALL_DATADIR}/qcheck/suites)

set(QCHECK_BUNDLE_FROM "" CACHE PATH "The conda environment whose libraries go into the wheel")
if(NOT QCHECK_BUNDLE_FROM)
  set_target_properties(qcheck PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  return()
endif()
# An RPATH, unlike a RUNPATH, comes before the user's LD_LIBRARY_PATH, and serves the libraries' own needs too.
set_target_properties(qcheck PROPERTIES INSTALL_RPATH "$ORIGIN/../lib" BUILD_RPATH ${QCHECK_BUNDLE_FROM}/lib)
target_link_options(qcheck PRIVATE LINKER:--disable-new-dtags LINKER:--as-needed LINKER:--strip-all)
find_package(Python REQUIRED COMPONENTS Interpreter)
install(CODE "execute_process(COMMAND \"${Python_EXECUTABLE}\" \"${PROJECT_SOURCE_DIR}/packaging/bundle.py\"
                                      \"$<TARGET_FILE:qcheck>\" \"${QCHECK_BUNDLE_FROM}\" \"\${CMAKE_INSTALL_PREFIX}\"
                              COMMAND_ERROR_IS_FATAL ANY)")
