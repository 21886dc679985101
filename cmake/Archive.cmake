# What `cpack` packs: all that can be moved to another machine.
set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME xlaunch-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} xlaunch relocatable /)
set(CPACK_STRIP_FILES ON)
include(CPack)
