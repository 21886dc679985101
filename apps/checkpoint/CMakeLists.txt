add_library(xlaunch_checkpoint_command STATIC
  command.cpp
  export.cpp
  inspect.cpp
  selection.cpp)
xlaunch_target(xlaunch_checkpoint_command)
xlaunch_unity_group(xlaunch_checkpoint_command checkpoint)
target_link_libraries(xlaunch_checkpoint_command PRIVATE xlaunch_store xlaunch_cli11)
