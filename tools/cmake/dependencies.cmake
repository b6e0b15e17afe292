# Finds the libraries that tlc is built on.

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(MLIR REQUIRED CONFIG HINTS $ENV{CONDA_PREFIX} /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "tlc needs MLIR 22 and found ${LLVM_VERSION}; tools/setup installs it")
endif()

# The packaged static MLIR libraries name the 150 MB libLLVM.so, of which they use only Support.
foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(needs ${library} INTERFACE_LINK_LIBRARIES)
  if(needs)
    list(TRANSFORM needs REPLACE "^(LLVM|.<LINK_ONLY:LLVM>)$" LLVMSupport)
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${needs}")
  endif()
endforeach()
set_target_properties(LLVMSupport PROPERTIES
  INTERFACE_LINK_LIBRARIES "LLVMDemangle;Threads::Threads;${CMAKE_DL_LIBS}")

add_library(tlc_mlir INTERFACE)
target_include_directories(tlc_mlir SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
# The packaged libraries have no assertions, so their headers may have none either, whatever the build type.
target_compile_definitions(tlc_mlir INTERFACE $<$<NOT:$<CONFIG:Release>>:NDEBUG>)
target_link_libraries(tlc_mlir INTERFACE
  MLIRArithDialect MLIRMathDialect MLIRSCFDialect MLIRParser MLIRPass MLIRTransforms)
