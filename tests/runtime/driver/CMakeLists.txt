# A stand-in for the CUDA driver, so that the launch path is tested where there is no GPU. It has the real
# one's name, so it stays out of lib/, where libtlc's users would find it.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(fake_driver SHARED fake/driver.cpp fake/kernels.cpp fake/streams.cpp)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_link_libraries(fake_driver PUBLIC tlc_options tlc_cuda_headers)
# Its templates must not be replaced by those of a program that ThreadSanitizer watches.
target_link_options(fake_driver PRIVATE LINKER:-Bsymbolic)

tlc_test(driver_test tlc_internal)
target_link_libraries(driver_test PRIVATE fake_driver tlc_kernels)

set(example ${PROJECT_SOURCE_DIR}/docs/examples/embedding/driver_api.cpp)
target_sources(driver_test PRIVATE ${example})
set_source_files_properties(${example} PROPERTIES COMPILE_DEFINITIONS main=run_example)
