# The Python module is built if the interpreter (Python_EXECUTABLE) has nanobind.
find_program(Python_EXECUTABLE python3)
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT nanobind_folder)
  message(STATUS "Not building the Python module: set Python_EXECUTABLE to a Python that has nanobind")
  return()
endif()
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folder})

nanobind_add_module(tlc_python NB_STATIC NB_SUPPRESS_WARNINGS module.cpp)
set_target_properties(tlc_python PROPERTIES OUTPUT_NAME tlc)
target_include_directories(tlc_python SYSTEM PRIVATE ${TLC_DLPACK_INCLUDE_DIR})
target_link_libraries(tlc_python PRIVATE tlc::tlc tlc_options)
