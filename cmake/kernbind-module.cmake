# kernbind_add_module(<name> <source>...
#                     [ARCHS <arch>...] [INSTANCES <spelling>...] [DEFINES <name[=value]>...]
#                     [INCLUDE_DIRS <folder>...] [LIBRARIES <name, path or target>...]
#                     [OPTIONS <nvcc option>...] [DEPENDS <file or target>...]
#                     [DESTINATION <folder>] [COMPONENT <component>])
#
# Adds a target that builds the Python module <name> in the current binary folder, and installs it
# under DESTINATION, or directly under the install prefix by default. See docs/shipping.md.
cmake_policy(PUSH)
cmake_policy(VERSION 3.18...3.20) # kernbind_add_module needs CMake 3.20's policy for depfile paths.

# Sets `out` to a Python that has exactly this release of kernbind. The versions must match because
# kernbind_add_module runs a private command of the Python package.
function(_kernbind_find_python out)
  if(NOT Python_EXECUTABLE AND Python3_EXECUTABLE)
    set(Python_EXECUTABLE "${Python3_EXECUTABLE}")
  elseif(NOT Python_EXECUTABLE)
    find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  endif()
  get_property(wanted GLOBAL PROPERTY _kernbind_version)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m kernbind --version
                  OUTPUT_VARIABLE found ERROR_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT found STREQUAL "kernbind ${wanted}")
    message(FATAL_ERROR "kernbind_add_module needs the Python package kernbind ${wanted}; install "
                        "it, or set Python_EXECUTABLE. ${Python_EXECUTABLE} says: ${found}")
  endif()
  set(${out} "${Python_EXECUTABLE}" PARENT_SCOPE)
endfunction()

function(kernbind_add_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "DESTINATION;COMPONENT"
                        "ARCHS;INSTANCES;DEFINES;INCLUDE_DIRS;LIBRARIES;OPTIONS;DEPENDS")
  if(CMAKE_VERSION VERSION_LESS 3.20)
    message(FATAL_ERROR "kernbind_add_module needs CMake 3.20 or later")
  elseif(NOT name MATCHES "^[A-Za-z_][A-Za-z0-9_]*(\\.[A-Za-z_][A-Za-z0-9_]*)*$")
    message(FATAL_ERROR "Python cannot import '${name}'; name the module like add2 or "
                        "package.kernels")
  elseif(NOT arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "kernbind_add_module(${name}) needs a source file after the name")
  endif()
  _kernbind_find_python(python)

  if(KERNBIND_ARCHS)
    set(arg_ARCHS ${KERNBIND_ARCHS})
  elseif(NOT "$ENV{KERNBIND_ARCHS}" STREQUAL "")
    set(arg_ARCHS "$ENV{KERNBIND_ARCHS}")
  endif()
  list(TRANSFORM arg_ARCHS PREPEND --arch=)
  list(TRANSFORM arg_INSTANCES PREPEND --instance=)
  list(TRANSFORM arg_DEFINES PREPEND -D=)
  list(TRANSFORM arg_INCLUDE_DIRS PREPEND -I=)
  list(TRANSFORM arg_OPTIONS PREPEND --option=)
  set(libraries "")
  foreach(library IN LISTS arg_LIBRARIES)
    if(TARGET "${library}")
      list(APPEND arg_DEPENDS "${library}")
      set(library "$<TARGET_FILE:${library}>")
    endif()
    list(APPEND libraries "-l=${library}")
  endforeach()
  set(sources "")
  foreach(source IN LISTS arg_UNPARSED_ARGUMENTS)
    get_filename_component(source "${source}" ABSOLUTE)
    list(APPEND sources "${source}")
  endforeach()

  string(REPLACE . / relative "${name}")
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${relative}")
  set(depfile "${CMAKE_CURRENT_BINARY_DIR}/${name}.kernbind.d")
  add_custom_command(
    OUTPUT "${folder}/__init__.pyi"
    BYPRODUCTS "${folder}/module.kb"
    COMMAND "${python}" -m kernbind._packaging.package "--folder=${folder}" "--depfile=${depfile}"
            ${arg_ARCHS} ${arg_INSTANCES} ${arg_DEFINES} ${arg_INCLUDE_DIRS} ${arg_OPTIONS}
            ${libraries} "${name}" ${sources}
    DEPENDS ${sources} ${arg_DEPENDS} "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPFILE "${depfile}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Building the kernbind module ${name}"
    VERBATIM)
  add_custom_target("${name}" ALL DEPENDS "${folder}/__init__.pyi")

  if(arg_DESTINATION)
    set(relative "${arg_DESTINATION}/${relative}")
  endif()
  if(arg_COMPONENT)
    list(PREPEND arg_COMPONENT COMPONENT)
  endif()
  install(DIRECTORY "${folder}/" DESTINATION "${relative}" ${arg_COMPONENT}
          FILES_MATCHING PATTERN __init__.py* PATTERN py.typed PATTERN module.kb PATTERN lib*.so*
          PATTERN __pycache__ EXCLUDE PATTERN CMakeFiles EXCLUDE)
endfunction()

cmake_policy(POP)
