tlc_test(sim_test tlc_internal)
