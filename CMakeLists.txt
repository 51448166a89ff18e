cmake_minimum_required(VERSION 3.18)
file(STRINGS include/kernbind.h version REGEX "^#define KB_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(kernbind VERSION ${version} LANGUAGES C)

option(KB_TESTS "Build the C tests" OFF)
option(KB_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(KB_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(KB_FUZZ "Build the fuzzers too; needs KB_TESTS and clang" OFF)
option(KB_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT KB_TESTS AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-missing-field-initializers
                    -fno-semantic-interposition -fno-plt)
if(KB_WERROR)
  add_compile_options(-Werror)
endif()
if(KB_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=address,undefined)
  add_compile_definitions(KB_SANITIZE)
endif()
if(KB_SANITIZE_THREADS) # It cannot follow calls across fibers, so it is not told of calls.
  add_compile_options(-fsanitize=thread -g $<IF:$<C_COMPILER_ID:GNU>,--param=,-mllvm=->tsan-instrument-func-entry-exit=0)
  add_link_options(-fsanitize=thread)
endif()
if(KB_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link -O1)
endif()

if(CMAKE_BUILD_TYPE STREQUAL Release) # A call crosses many small functions in many files.
  include(CheckIPOSupported)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  # The link-time optimiser does not see a symbol that assembly defines.
  set_source_files_properties(src/base/os_linux_threads.c PROPERTIES COMPILE_OPTIONS -fno-lto)
  # gcc clears a call's small structs with `rep stos`, which is slow to start.
  include(CheckCCompilerFlag)
  check_c_compiler_flag(-mstringop-strategy=libcall KB_HAS_STRINGOP_STRATEGY)
  if(KB_HAS_STRINGOP_STRATEGY)
    add_compile_options($<$<COMPILE_LANGUAGE:C>:-mstringop-strategy=libcall>)
  endif()
endif()

file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS src/*)
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER core_sources EXCLUDE REGEX /src/adapters/tensorrt/)
# The emulator's arithmetic must be exact, and its loops must vectorise.
file(GLOB_RECURSE emulator_sources src/emulator/*.c)
set_source_files_properties(${emulator_sources} PROPERTIES COMPILE_OPTIONS
                            "-ffp-contract=off;-fno-math-errno;-fno-trapping-math;-fno-strict-aliasing;-fno-lto")
add_custom_command(
  OUTPUT guest_files.c
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}/src -DOUTPUT=guest_files.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${all_sources} cmake/embed.cmake
  VERBATIM)

find_package(Threads REQUIRED)
add_library(kernbind_objects OBJECT ${core_sources} guest_files.c)
target_include_directories(kernbind_objects PUBLIC include PRIVATE src)
target_compile_definitions(kernbind_objects PRIVATE _GNU_SOURCE)
target_link_libraries(kernbind_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)
# The pool's threads run this code until the process ends.
target_link_options(kernbind_objects INTERFACE -Wl,-Bsymbolic,-z,nodelete)

# For programs with no Python. The extension has its own copy, optimised together with it.
add_library(kernbind SHARED)
add_library(kernbind::kernbind ALIAS kernbind)
target_link_libraries(kernbind PRIVATE kernbind_objects)
target_include_directories(kernbind INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
include(cmake/install.cmake)

if(SKBUILD OR KB_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  file(GLOB extension_sources CONFIGURE_DEPENDS python/ext/*.c)
  python_add_library(_core MODULE WITH_SOABI ${extension_sources})
  target_link_libraries(_core PRIVATE kernbind_objects)
  include(CheckLanguage)
  check_language(CXX)
  if(CMAKE_CXX_COMPILER) # Optional: it makes calls on PyTorch tensors cheaper.
    enable_language(CXX)
    target_sources(_core PRIVATE python/ext/torch_guard.cpp)
    target_compile_definitions(_core PRIVATE KB_HAS_CXX)
  endif()
  install(TARGETS _core DESTINATION kernbind)
  # Compiled at first use, against the TensorFlow that is installed.
  install(FILES src/adapters/tensorflow.cpp src/adapters/tensorflow_call.h
                src/adapters/tensorflow_node.h include/kernbind.h DESTINATION kernbind/_adapters)
  # The built-in ops, compiled at first use like any user's source.
  install(DIRECTORY kernels DESTINATION kernbind)
endif()

add_subdirectory(src/adapters/tensorrt)

if(KB_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  add_subdirectory(tests/fuzz)
  add_executable(example examples/c/main.c) # For the sanitizers and clang-tidy.
  target_link_libraries(example PRIVATE kernbind)
  add_test(NAME example COMMAND example ${PROJECT_SOURCE_DIR}/examples/c/saxpy.cu)
  set_tests_properties(example PROPERTIES ENVIRONMENT KERNBIND_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
endif()
