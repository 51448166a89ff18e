cmake_minimum_required(VERSION 3.18)
project(kernbind LANGUAGES C)

option(KB_TESTS "Build the C tests" OFF)
option(KB_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(KB_WERROR "Treat warnings as errors" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-missing-field-initializers
                    -fno-semantic-interposition)
if(KB_WERROR)
  add_compile_options(-Werror)
endif()
if(KB_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=address,undefined)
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
  # The pool's threads run this code until the process ends.
  target_link_options(_core PRIVATE -Wl,-Bsymbolic,-z,nodelete)
  install(TARGETS _core DESTINATION kernbind)
endif()

if(KB_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
