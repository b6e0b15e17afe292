add_executable(tlc-opt main.cpp)
target_link_libraries(tlc-opt PRIVATE tlc_internal MLIROptLib LLVMRemarks)
