# find_package(kernbind) defines the target kernbind::kernbind and kernbind_add_module().
get_property(_kernbind_can_link GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS)
if(_kernbind_can_link) # False with LANGUAGES NONE, which is enough for kernbind_add_module().
  include("${CMAKE_CURRENT_LIST_DIR}/kernbind-targets.cmake")
endif()
unset(_kernbind_can_link)
set_property(GLOBAL PROPERTY _kernbind_version "${kernbind_VERSION}")
include("${CMAKE_CURRENT_LIST_DIR}/kernbind-module.cmake")
