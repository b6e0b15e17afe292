# A stand-in for the CUDA driver, so that the launch path is tested where there is no GPU. It has the real
# one's name, so it stays out of lib/, where libtlc's users would find it.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(fake_driver SHARED fake/driver.cpp)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_link_libraries(fake_driver PUBLIC tlc_options tlc_cuda_headers)

tlc_test(driver_test tlc_internal)
target_link_libraries(driver_test PRIVATE fake_driver)
