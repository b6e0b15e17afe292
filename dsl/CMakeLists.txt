tlc_component(tlc_dsl MLIR)
