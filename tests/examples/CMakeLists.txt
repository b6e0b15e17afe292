tlc_test(examples_test tlc)
foreach(example gemm_bias_gelu sigmoid_attention sink_attention)
  target_sources(examples_test PRIVATE ${PROJECT_SOURCE_DIR}/docs/examples/${example}.cpp)
endforeach()
