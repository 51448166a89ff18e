include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  return()
endif()
enable_language(CXX)

# The plugin has its own copy of the core, so it is one file that an engine can also carry.
add_library(kernbind_tensorrt MODULE calls.c layer.c sizes.c logger.cpp plugin.cpp)
set_target_properties(kernbind_tensorrt PROPERTIES CXX_STANDARD 17)
target_include_directories(kernbind_tensorrt PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kernbind_tensorrt PRIVATE kernbind_objects)
target_link_options(kernbind_tensorrt PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS kernbind_tensorrt DESTINATION ${CMAKE_INSTALL_LIBDIR})
