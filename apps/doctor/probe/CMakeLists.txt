# Built with the runtime, as the launcher never links libtorch.
add_executable(xlaunch-probe probe.cpp)
xlaunch_target(xlaunch-probe)
target_link_libraries(xlaunch-probe PRIVATE xlaunch::runtime)
if(NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(xlaunch-probe PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
