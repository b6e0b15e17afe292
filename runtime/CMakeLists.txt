tlc_component(tlc_runtime MLIR EXCLUDE "/python/")
