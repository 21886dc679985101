find_package(CLI11 2.1 REQUIRED)
add_library(xlaunch_config STATIC
  atomic_file.cpp
  command.cpp
  interview.cpp
  line_prompter.cpp
  settings_toml.cpp
  terminal.cpp
  terminal_prompter.cpp)
xlaunch_target(xlaunch_config)
target_link_libraries(xlaunch_config PUBLIC xlaunch_host PRIVATE CLI11::CLI11)
