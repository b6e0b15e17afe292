tlc_test(errata_test tlc_internal)
