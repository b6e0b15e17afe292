# Passes and diagnostics are tested by lit and FileCheck: every .mlir and .test file below this folder.
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_test(NAME compiler_lit COMMAND ${LLVM_TOOLS_BINARY_DIR}/lit --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR})

add_subdirectory(analysis)
add_subdirectory(errata)
add_subdirectory(layout)
add_subdirectory(programs)
add_subdirectory(scaling)
