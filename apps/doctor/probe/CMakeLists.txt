# Built with the runtime, as the launcher never links libtorch.
xlaunch_layer(xlaunch_probe_layer INTERFACE USES xlaunch_runtime_device)
xlaunch_program(xlaunch-probe SOURCES probe.cpp XLA)
if(NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(xlaunch-probe PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
