# Built with the runtime, as the launcher never links libtorch.
add_executable(xlaunch-probe probe.cpp)
xlaunch_target(xlaunch-probe)
target_link_libraries(xlaunch-probe PRIVATE xlaunch::runtime)
set_target_properties(xlaunch-probe PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS xlaunch-probe)
