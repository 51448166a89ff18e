# find_package(kernbind) gives the target kernbind::kernbind, and kernbind_add_module().
get_property(_kernbind_can_link GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS)
if(_kernbind_can_link) # Not in a project with no language, which a module does not need.
  include("${CMAKE_CURRENT_LIST_DIR}/kernbind-targets.cmake")
endif()
unset(_kernbind_can_link)
set_property(GLOBAL PROPERTY _kernbind_version "${kernbind_VERSION}")
include("${CMAKE_CURRENT_LIST_DIR}/kernbind-module.cmake")
