tlc_test(dsl_test tlc)
target_sources(dsl_test PRIVATE ${PROJECT_SOURCE_DIR}/docs/examples/matmul_relu.cpp)

set(flags -std=c++20 -I${PROJECT_SOURCE_DIR}/dsl/include)

# Compiling one case of snippets/traps.cpp must give MESSAGE and name the line of the misuse.
function(trap name message)
  add_test(NAME dsl_trap_${name}
    COMMAND ${CMAKE_CXX_COMPILER} ${flags} -fsyntax-only -D${name} ${CMAKE_CURRENT_SOURCE_DIR}/snippets/traps.cpp)
  set_tests_properties(dsl_trap_${name} PROPERTIES
    PASS_REGULAR_EXPRESSION "${message}.*misuse:1:;misuse:1:.*${message}")
endfunction()
trap(CPP_IF "use tl::when")
trap(CPP_WHILE_ON_VAR "use tl::when")
trap(ASSIGN_EXPR "declare a tl::Var")
trap(UPDATE_EXPR "declare a tl::Var")
trap(ASSIGN_NAMED_ELEMENT "declare a tl::Var")
trap(ASSIGN_TILE "use tl::copy or tl::fill")
trap(STAGED_TILE_SIZE "must be a C.. integer")
trap(STAGED_PARALLEL_SIZE "must be a C.. integer")
trap(BRANCH_WITH_VALUE "use tl::if_then_else or a tl::Var")
trap(TILE_IN_FORMAT "print a tile on its own")

# g++ evaluates arguments from right to left, and clang from left to right.
add_test(NAME dsl_evaluation_order
  COMMAND ${CMAKE_COMMAND} "-DFLAGS=${flags}" -DLIBRARY=$<TARGET_FILE:tlc>
          -DCLANG=${LLVM_TOOLS_BINARY_DIR}/clang++ -P ${CMAKE_CURRENT_SOURCE_DIR}/snippets/order.cmake)
