tlc_test(programs_test tlc)
