find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(tlc_fuzz STATIC ${sources})
target_link_libraries(tlc_fuzz PUBLIC tlc_internal)
set_source_files_properties(print.cpp PROPERTIES COMPILE_DEFINITIONS TLC_FUZZ_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

add_executable(tlc-fuzz main.cpp)
target_link_libraries(tlc-fuzz PRIVATE tlc_fuzz CLI11::CLI11)
