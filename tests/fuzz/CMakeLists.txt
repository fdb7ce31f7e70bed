# The targets compile in every build, so that they keep up with the readers. scripts/fuzz links the fuzzer.
add_library(qcheck_fuzz_targets STATIC targets.c models.c arrays.c texts.c libfuzzer.c)
target_link_libraries(qcheck_fuzz_targets PUBLIC qcheck_core)

if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
  add_executable(qcheck_fuzz libfuzzer.c)
  target_link_libraries(qcheck_fuzz PRIVATE qcheck_fuzz_targets)
  target_link_options(qcheck_fuzz PRIVATE -fsanitize=fuzzer)
endif()
