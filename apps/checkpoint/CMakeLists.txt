find_package(CLI11 2.4 REQUIRED)
add_library(xlaunch_checkpoint_command STATIC
  command.cpp
  export.cpp
  inspect.cpp
  selection.cpp)
xlaunch_target(xlaunch_checkpoint_command)
target_link_libraries(xlaunch_checkpoint_command PRIVATE xlaunch_store CLI11::CLI11)
