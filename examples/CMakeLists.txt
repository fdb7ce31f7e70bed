# Builds on its own against an installed libqcheck, and also as part of qcheck's build.
cmake_minimum_required(VERSION 3.18)
project(qcheck_examples LANGUAGES C)

if(NOT TARGET qcheck::qcheck)
  find_package(qcheck 0.1 REQUIRED)
endif()

add_executable(trace_resnet18 trace_resnet18.c)
target_link_libraries(trace_resnet18 PRIVATE qcheck::qcheck m)
target_compile_definitions(trace_resnet18 PRIVATE SUITES_DIR="${qcheck_SUITES_DIR}")

add_executable(check_own_kernel check_own_kernel.c)
target_link_libraries(check_own_kernel PRIVATE qcheck::qcheck m)
