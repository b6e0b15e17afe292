file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tlc-floors ${sources})
target_link_libraries(tlc-floors PRIVATE tlc tlc_options tlc_cuda_headers ${CMAKE_DL_LIBS})
