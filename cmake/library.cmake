# libqcheck.so: harness/api and what it needs of the core, with only the public header's symbols exported.
file(GLOB api_sources CONFIGURE_DEPENDS harness/api/*.c)
set(exported_symbols ${PROJECT_SOURCE_DIR}/packaging/libqcheck.map)
add_library(qcheck_library SHARED ${api_sources})
add_library(qcheck::qcheck ALIAS qcheck_library)
target_link_libraries(qcheck_library PRIVATE qcheck_core)
target_link_options(qcheck_library PRIVATE LINKER:--version-script=${exported_symbols})
target_include_directories(qcheck_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Every later release serves the programs of this one, so the soname does not follow the version.
set_target_properties(qcheck_library PROPERTIES OUTPUT_NAME qcheck EXPORT_NAME qcheck LINK_DEPENDS ${exported_symbols}
                                                VERSION ${PROJECT_VERSION} SOVERSION 0)

set(qcheck_SUITES_DIR ${PROJECT_SOURCE_DIR}/suites)
add_subdirectory(examples)
foreach(example trace_resnet18 check_own_kernel)
  add_test(NAME examples/${example} COMMAND ${example} WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
  set_tests_properties(examples/${example} PROPERTIES TIMEOUT 600 ENVIRONMENT OMP_WAIT_POLICY=passive)
endforeach()
