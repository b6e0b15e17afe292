tlc_test(fuzz_test tlc_fuzz)

# The quick seeded set, through the tool, which must use every technique.
# Its GPU half is in fuzz_test, which can skip.
add_test(NAME fuzz_seeds_on_sim COMMAND tlc-fuzz --count 1500 --coverage --jobs 2)
add_test(NAME fuzz_seeds_to_cubin COMMAND tlc-fuzz --seed 1000 --count 30 --cubin --jobs 2)
add_test(NAME fuzz_seeds_for_sm_80 COMMAND tlc-fuzz --seed 1030 --count 30 --arch sm_80 --cubin --jobs 2)
add_test(NAME fuzz_seeds_for_sm_89 COMMAND tlc-fuzz --seed 1060 --count 100 --arch sm_89 --jobs 2)
set_tests_properties(fuzz_seeds_on_sim fuzz_seeds_to_cubin fuzz_seeds_for_sm_80 fuzz_seeds_for_sm_89 PROPERTIES PROCESSORS 2)

# A printed program must be C++ that tlc compiles and runs. The second rounds.
foreach(seed 5 191)
  add_test(NAME fuzz_printed_program_${seed}
    COMMAND sh -c "\"$0\" --print ${seed} > printed_${seed}.cpp && \"$1\" run printed_${seed}.cpp --device sim"
            $<TARGET_FILE:tlc-fuzz> $<TARGET_FILE:tlc_command>)
endforeach()
