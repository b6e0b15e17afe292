find_path(TLC_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

tlc_component(tlc_runtime MLIR EXCLUDE "/runtime/python/[^/]*$")
target_include_directories(tlc_runtime PUBLIC ${PROJECT_SOURCE_DIR}/dsl/include)
target_include_directories(tlc_runtime SYSTEM PRIVATE ${TLC_DLPACK_INCLUDE_DIR})
target_link_libraries(tlc_runtime PUBLIC tlc_cuda_headers tlc_nvrtc ${CMAKE_DL_LIBS})

# What `tlc` needs to compile a user's .cpp file: where the headers are, seen from the library.
file(RELATIVE_PATH source_from_library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${PROJECT_SOURCE_DIR})
set_source_files_properties(compile/loader.cpp PROPERTIES
  COMPILE_DEFINITIONS "TLC_SOURCE_FROM_LIBRARY=\"${source_from_library}\"")

add_subdirectory(python)
