tlc_test(runtime_test tlc_internal)
add_subdirectory(driver)
add_subdirectory(tune)
add_subdirectory(embedding)
