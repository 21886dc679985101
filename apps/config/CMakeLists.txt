find_package(Threads REQUIRED)
find_package(yaml-cpp 0.8 REQUIRED)
add_library(xlaunch_config STATIC
  output_file.cpp
  command.cpp
  import/accelerate.cpp
  import/conversion.cpp
  import/deepspeed.cpp
  import/fsdp.cpp
  import/yaml_fields.cpp
  interview.cpp
  line_prompter.cpp
  settings_toml.cpp
  terminal.cpp
  terminal_prompter.cpp)
xlaunch_target(xlaunch_config)
xlaunch_unity_group(xlaunch_config config)
target_link_libraries(xlaunch_config
  PUBLIC xlaunch_hardware xlaunch_config_file
  PRIVATE xlaunch_cli11 Threads::Threads yaml-cpp::yaml-cpp)

if(XLAUNCH_BUILD_TESTS)
  add_executable(settings_page settings_page.cpp)
  xlaunch_target(settings_page)
  target_link_libraries(settings_page PRIVATE xlaunch_hardware xlaunch_config_file)
endif()
