tlc_test(tune_test tlc)
