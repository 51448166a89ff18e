# Installs the core, its header, the CMake package and the pkg-config file. They use only relative
# paths, so the install folder can be moved. In a wheel, that folder is the Python package.
include(CMakePackageConfigHelpers)
if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR kernbind/lib)
  set(CMAKE_INSTALL_INCLUDEDIR kernbind/include)
else() # A versioned library name needs symbolic links, which a wheel cannot hold.
  set_target_properties(kernbind PROPERTIES VERSION ${PROJECT_VERSION}
                                            SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kernbind)

install(TARGETS kernbind EXPORT kernbind
        LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/kernbind.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

install(EXPORT kernbind NAMESPACE kernbind:: FILE kernbind-targets.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/kernbind-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES cmake/kernbind-config.cmake cmake/kernbind-module.cmake
              ${PROJECT_BINARY_DIR}/kernbind-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/kernbind.pc.in kernbind.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kernbind.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
