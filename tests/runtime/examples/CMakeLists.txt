# Builds the examples of docs/embedding.md and docs/bundles.md, and runs each on the stand-in driver and on a GPU.
set(examples ${PROJECT_SOURCE_DIR}/docs/examples/embedding)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# The stand-in is linked as NVIDIA's stub would be: the loader is not told where it is.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

set(compile ${CMAKE_COMMAND} -E env TLC_CACHE_MB=0 $<TARGET_FILE:tlc_command> compile gemm --untuned)
add_custom_command(OUTPUT gemm.h COMMAND ${compile} --emit header --cover exact -o gemm.h DEPENDS tlc_command)
add_custom_command(OUTPUT gemm.ptx COMMAND ${compile} -o gemm.ptx DEPENDS tlc_command)

add_executable(example_server ${examples}/server.cpp)
target_link_libraries(example_server PRIVATE tlc::tlc fake_driver)
add_executable(example_exported ${examples}/exported.c gemm.h)
target_include_directories(example_exported PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(example_exported PRIVATE tlc::launcher fake_driver)
add_executable(example_driver_api ${examples}/driver_api.cpp gemm.ptx)
target_link_libraries(example_driver_api PRIVATE nlohmann_json::nlohmann_json fake_driver)

# The stand-in runs no kernel, so its outputs keep what they started with.
function(example_tests name untouched computed)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "^${untouched}\n$"
    ENVIRONMENT "TLC_CACHE_MB=0;LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_driver>")
  add_test(NAME ${name}_Gpu COMMAND ${name})
  # 100 is CUDA_ERROR_NO_DEVICE.
  set_tests_properties(${name}_Gpu PROPERTIES PASS_REGULAR_EXPRESSION "^${computed}\n$"
    SKIP_REGULAR_EXPRESSION "libcuda.so.1: cannot open;CUDA error 100" ENVIRONMENT TLC_CACHE_MB=0)
endfunction()
example_tests(example_server "(thread: [^\n]+\n)+graph: [^\n]+" "thread: -511.5\nthread: -511.5\ngraph: -511.5")
example_tests(example_exported "c ends with 0x3c00" "c ends with 0x6000")
example_tests(example_driver_api "c ends with 0x3c00" "c ends with 0x6000")

# AddressSanitizer holds on to freed memory, so nothing stays flat under it.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_test(NAME floors COMMAND tlc-floors --quick)
  set_tests_properties(floors PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_driver>)
endif()
