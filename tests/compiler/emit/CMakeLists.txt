tlc_test(emit_test tlc_internal)
