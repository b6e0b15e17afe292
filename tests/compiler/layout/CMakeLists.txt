tlc_test(layout_test tlc_internal)
