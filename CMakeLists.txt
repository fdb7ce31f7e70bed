cmake_minimum_required(VERSION 3.18)
project(qcheck VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Tells a quantization bug from quantization loss, and names the node")

option(QCHECK_WERROR "Treat compiler warnings as errors" $ENV{QCHECK_WERROR})
option(QCHECK_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(QCHECK_TESTS "Build the tests, if cmocka is found" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Assertions guard our own invariants, and stay on in every build.
set(CMAKE_C_FLAGS_RELEASE "-O2 -ftree-vectorize")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(SKBUILD AND NOT QCHECK_BUNDLE_FROM AND NOT DEFINED ENV{CONDA_PREFIX})
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/build packages COMMAND_ERROR_IS_FATAL ANY)
endif()
include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# No contraction into FMA: a seed must give the same numbers on every machine.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla
                    -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(CMAKE_C_COMPILER_ID MATCHES Clang)
  add_compile_options(-Wno-pass-failed) # `omp simd` is a hint, and the loops are right without it
endif()
add_compile_definitions(_GNU_SOURCE QCHECK_VERSION="${PROJECT_VERSION}")
# Relative, so that an installed tree can move.
file(RELATIVE_PATH data_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/qcheck)
set_source_files_properties(harness/night/suite_list.c PROPERTIES
                            COMPILE_DEFINITIONS QCHECK_DATA_FROM_BIN="${data_from_bin}")
if(QCHECK_WERROR)
  add_compile_options(-Werror)
endif()
if(QCHECK_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
file(GLOB_RECURSE sources CONFIGURE_DEPENDS reference/*.c quantized/*.c reports/*.c harness/*.c)
list(FILTER sources EXCLUDE REGEX "/harness/cli/main\\.c$")
include(cmake/onnx_schema.cmake)
include(cmake/adapters.cmake)

add_library(qcheck_core STATIC ${sources})
target_include_directories(qcheck_core PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(qcheck_core SYSTEM PUBLIC ${generated})
target_link_libraries(qcheck_core PUBLIC qcheck_dependencies)

add_executable(qcheck harness/cli/main.c)
target_link_libraries(qcheck PRIVATE qcheck_core)

if(SKBUILD)
  include(cmake/wheel.cmake)
else()
  include(cmake/library.cmake)
  include(cmake/install.cmake)
endif()

if(QCHECK_TESTS AND CMOCKA_FOUND)
  enable_testing()
  add_subdirectory(tests)
elseif(QCHECK_TESTS)
  message(STATUS "cmocka is missing, so the tests are not built")
endif()
