# Each tests/<folder>/test_<name>.c is one cmocka program, and the CTest test <folder>/<name>.
file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(qcheck_test_support STATIC ${support})
target_link_libraries(qcheck_test_support PUBLIC qcheck_core PkgConfig::CMOCKA)
add_executable(faulty-runner runner/faulty_runner.c)
target_link_libraries(faulty-runner PRIVATE qcheck_core)
add_dependencies(qcheck_test_support qcheck faulty-runner)
target_compile_definitions(qcheck_test_support PUBLIC
                           QCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}" QCHECK_BINARY_DIR="${PROJECT_BINARY_DIR}")

file(GLOB_RECURSE programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
foreach(program ${programs})
  string(REGEX REPLACE "test_([a-z0-9_]+)\\.c$" "\\1" name ${program})
  string(REPLACE "/" "_" target test_${name})
  add_executable(${target} ${program})
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE qcheck_test_support)
  add_test(NAME ${name} COMMAND ${target})
  # Tests run side by side, where spinning OpenMP threads starve one another.
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT OMP_WAIT_POLICY=passive)
endforeach()

add_test(NAME layout COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layout.sh)

# A CPU takes its widest kernels, so the narrower ones are tested by holding it back.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(isa AVX2 SSE41)
    foreach(name reference/kernels/convolution reference/kernels/winograd quantized/kernels/kernels
                 quantized/kernels/saturation reports/stats/statistics)
      string(REPLACE "/" "_" target test_${name})
      add_test(NAME ${name}/${isa} COMMAND ${target})
      set_tests_properties(${name}/${isa} PROPERTIES TIMEOUT 600
                           ENVIRONMENT "OMP_WAIT_POLICY=passive;ONEDNN_MAX_CPU_ISA=${isa}")
    endforeach()
  endforeach()
endif()

add_test(NAME docs/generated COMMAND ${PROJECT_SOURCE_DIR}/scripts/update-docs --check $<TARGET_FILE:qcheck>)

add_executable(qcheck-sweep sweep/main.c)
target_link_libraries(qcheck-sweep PRIVATE qcheck_test_support)
set_target_properties(qcheck-sweep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_subdirectory(fuzz)
