if(NOT TARGET tlc_python)
  return()
endif()
set(pytest -m pytest -q -rs -p no:cacheprovider)
add_test(NAME python_test COMMAND ${Python_EXECUTABLE} ${pytest} tests/python
  --ignore tests/python/pytorch --ignore tests/python/driver WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME python_driver_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND ${CMAKE_COMMAND} -E env LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_driver>
    ${Python_EXECUTABLE} ${pytest} tests/python/driver)

set(TLC_TORCH_PYTHON ${PROJECT_SOURCE_DIR}/.deps/torch/bin/python
  CACHE FILEPATH "A Python of the module's version that has PyTorch, transformers and pytest")
function(torch_test name)
  add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND sh -c [[test -x "$0" || exit 77; exec "$0" "$@"]] ${TLC_TORCH_PYTHON} ${pytest} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
set(sweep tests/python/pytorch/test_architectures.py)
torch_test(torch_test tests/python/pytorch --ignore ${sweep})
torch_test(architectures_test ${sweep})
set_tests_properties(architectures_test PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1)

set_tests_properties(python_test python_driver_test torch_test architectures_test PROPERTIES
  ENVIRONMENT_MODIFICATION
  "PYTHONPATH=path_list_prepend:$<TARGET_FILE_DIR:tlc>;PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR}/tools/bench;TLC_FAKE_DRIVER=set:$<TARGET_FILE_DIR:fake_driver>")
