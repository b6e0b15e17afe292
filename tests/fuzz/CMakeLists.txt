tlc_test(fuzz_test tlc_fuzz)

# The quick seeded set, through the tool, which must use every technique.
# Its GPU half is in fuzz_test, which can skip.
add_test(NAME fuzz_seeds_on_sim COMMAND tlc-fuzz --count 400 --coverage --jobs 2)
add_test(NAME fuzz_seeds_to_cubin COMMAND tlc-fuzz --seed 400 --count 30 --cubin --jobs 2)
add_test(NAME fuzz_seeds_for_sm_80 COMMAND tlc-fuzz --seed 430 --count 30 --arch sm_80 --cubin --jobs 2)
add_test(NAME fuzz_seeds_for_sm_89 COMMAND tlc-fuzz --seed 460 --count 100 --arch sm_89 --jobs 2)
set_tests_properties(fuzz_seeds_on_sim fuzz_seeds_to_cubin fuzz_seeds_for_sm_80 fuzz_seeds_for_sm_89 PROPERTIES PROCESSORS 2)

# A printed program must be C++ that tlc compiles and runs.
add_test(NAME fuzz_printed_program
  COMMAND sh -c "\"$0\" --print 5 > printed.cpp && \"$1\" run printed.cpp --device sim"
          $<TARGET_FILE:tlc-fuzz> $<TARGET_FILE:tlc_command>)
