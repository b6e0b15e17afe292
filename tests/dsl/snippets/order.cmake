# Builds order.cpp with both host compilers, free of warnings, and demands the same tile IR from each.
cmake_path(GET LIBRARY PARENT_PATH folder)
foreach(compiler g++ ${CLANG})
  execute_process(
    COMMAND ${compiler} ${FLAGS} -Wall -Wextra -Werror ${CMAKE_CURRENT_LIST_DIR}/order.cpp ${LIBRARY}
            -Wl,-rpath,${folder} -o order
    COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ./order OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  if(NOT text MATCHES "tl.kernel" OR (DEFINED first AND NOT text STREQUAL first))
    message(FATAL_ERROR "g++ gave\n${first}\n${compiler} gave\n${text}")
  endif()
  set(first "${text}")
endforeach()
