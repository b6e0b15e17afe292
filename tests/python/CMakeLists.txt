if(TARGET tlc_python)
  add_test(NAME python_test COMMAND ${Python_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider tests/python
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(python_test PROPERTIES ENVIRONMENT_MODIFICATION
    "PYTHONPATH=path_list_prepend:$<TARGET_FILE_DIR:tlc_python>;PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR}/tools/bench;TLC_FAKE_DRIVER=set:$<TARGET_FILE_DIR:fake_driver>")
endif()
