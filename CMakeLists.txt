cmake_minimum_required(VERSION 3.18)
project(kernbind LANGUAGES C)

option(KB_TESTS "Build the C tests" OFF)
option(KB_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(KB_WERROR "Treat warnings as errors" OFF)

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
add_custom_command(
  OUTPUT guest_files.c
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}/src -DOUTPUT=guest_files.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${all_sources} cmake/embed.cmake
  VERBATIM)

find_package(Threads REQUIRED)
add_library(kernbind OBJECT ${core_sources} guest_files.c)
target_include_directories(kernbind PUBLIC include PRIVATE src)
target_compile_definitions(kernbind PRIVATE _GNU_SOURCE)
target_link_libraries(kernbind PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)

if(SKBUILD OR KB_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  file(GLOB extension_sources CONFIGURE_DEPENDS python/ext/*.c)
  python_add_library(_core MODULE WITH_SOABI ${extension_sources})
  target_link_libraries(_core PRIVATE kernbind)
  include(CheckLanguage)
  check_language(CXX)
  if(CMAKE_CXX_COMPILER) # Optional: it makes calls on PyTorch tensors cheaper.
    enable_language(CXX)
    target_sources(_core PRIVATE python/ext/torch_guard.cpp)
    target_compile_definitions(_core PRIVATE KB_HAS_CXX)
  endif()
  # The pool's threads run this code until the process ends.
  target_link_options(_core PRIVATE -Wl,-Bsymbolic,-z,nodelete)
  install(TARGETS _core DESTINATION kernbind)
  # Compiled at first use, against the TensorFlow that is installed.
  install(FILES src/adapters/tensorflow.cpp include/kernbind.h DESTINATION kernbind/_adapters)
  # The built-in ops, compiled at first use like any user's source.
  install(DIRECTORY kernels DESTINATION kernbind)
endif()

if(KB_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
