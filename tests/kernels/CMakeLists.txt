tlc_test(kernels_test tlc)
