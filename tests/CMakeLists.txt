find_package(GTest REQUIRED)

add_library(tlc_test_environment OBJECT environment.cpp)

# tlc_test(NAME LIBRARY) makes one GoogleTest program of the .cpp files in the current folder.
# LIBRARY is tlc for tests of the public API and tlc_internal for the rest.
function(tlc_test name library)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${library} tlc_test_environment tlc_options GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
