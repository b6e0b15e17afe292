tlc_component(tlc_kernels)
target_include_directories(tlc_kernels PRIVATE ${PROJECT_SOURCE_DIR}/dsl/include
  ${PROJECT_SOURCE_DIR}/runtime/include)
