tlc_test(scaling_test tlc)
