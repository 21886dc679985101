xlaunch_layer(xlaunch_config_command USES xlaunch_commands xlaunch_config xlaunch_hardware)
target_link_libraries(xlaunch_config_command
  PRIVATE xlaunch_cli11 Threads::Threads yaml-cpp::yaml-cpp)
