tlc_test(ref_test tlc_internal)
