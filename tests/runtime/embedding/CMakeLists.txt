# These tests are linked into runtime_test, for a GPU, and into driver_test, for the stand-in driver.
add_library(embedding_tests OBJECT host.cpp streams_test.cpp threads_test.cpp)
target_link_libraries(embedding_tests PUBLIC tlc_internal tlc_options GTest::gmock)
target_link_libraries(runtime_test PRIVATE embedding_tests)
target_link_libraries(driver_test PRIVATE embedding_tests)
target_sources(runtime_test PRIVATE real_driver.cpp)
target_sources(driver_test PRIVATE fake_driver.cpp)

# ThreadSanitizer cannot be combined with the sanitizers of `tools/test --sanitize`.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()

# The threaded tests again, with an instrumented copy of each file whose data threads share. The rest comes
# from the archive: a compilation has its MLIR context to itself.
set(shared jit/cache/cache jit/compile/variant jit/program/compiled_program launcher/dispatch/bundle
  launcher/dispatch/dispatcher launcher/dispatch/executable launcher/dispatch/last_launch launcher/gpu/check_reports
  launcher/gpu/context launcher/gpu/driver launcher/gpu/loaded_plan launcher/gpu/scratch)
list(TRANSFORM shared REPLACE ".+" "${PROJECT_SOURCE_DIR}/runtime/\\0.cpp")
add_executable(tsan_test host.cpp threads_test.cpp fake_driver.cpp ../driver/threads_test.cpp ${shared})
set_target_properties(tsan_test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(tsan_test PRIVATE -fsanitize=thread -O1 -g1)
target_link_options(tsan_test PRIVATE -fsanitize=thread)
target_link_libraries(tsan_test PRIVATE
  tlc_internal tlc_test_environment tlc_options fake_driver GTest::gmock GTest::gtest_main)
add_test(NAME tsan_test COMMAND tsan_test)
set_tests_properties(tsan_test PROPERTIES ENVIRONMENT
  "TSAN_OPTIONS=suppressions='${CMAKE_CURRENT_SOURCE_DIR}/tsan.supp'")
