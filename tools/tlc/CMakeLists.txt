find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tlc_command ${sources})
set_target_properties(tlc_command PROPERTIES OUTPUT_NAME tlc)
target_link_libraries(tlc_command PRIVATE tlc tlc_options CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(tlc_command PRIVATE TLC_VERSION="${PROJECT_VERSION}")

add_subdirectory(page)
set_source_files_properties(explain.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/page)
