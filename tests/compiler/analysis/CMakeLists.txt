tlc_test(analysis_test tlc_internal)
