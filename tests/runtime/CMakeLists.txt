tlc_test(runtime_test tlc_internal)
# The archive would give only the shipped programs whose functions a test calls.
target_link_libraries(runtime_test PRIVATE tlc_kernels)
add_subdirectory(driver)
add_subdirectory(tune)
add_subdirectory(embedding)
add_subdirectory(examples)
