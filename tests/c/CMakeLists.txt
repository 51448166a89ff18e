foreach(name api readers numbers ops runtime prebuilt tensors threads)
  add_executable(test_${name} test_${name}.c)
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(test_${name} PRIVATE _GNU_SOURCE)
  target_compile_options(test_${name} PRIVATE -g)
  target_link_libraries(test_${name} PRIVATE kernbind_objects)
  add_test(NAME ${name} COMMAND test_${name} ${PROJECT_SOURCE_DIR}/tests/sources)
  # A cache that keeps only its last entry makes every run compile.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "KERNBIND_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache_${name};KERNBIND_CACHE_MAX_BYTES=1")
endforeach()
