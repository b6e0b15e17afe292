# So that the linters see it. The tests build it against an installation.
add_executable(example_application ${PROJECT_SOURCE_DIR}/docs/examples/application/main.cpp)
target_link_libraries(example_application PRIVATE tlc tlc_options)

# A sanitized library can be neither small nor linked without its runtime.
if(NOT TLC_INSTALL OR CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()
add_test(NAME install_test COMMAND ${Python_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider tests/install
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(install_test PROPERTIES ENVIRONMENT "TLC=$<TARGET_FILE:tlc_command>")
