file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources settings_page.cpp)
xlaunch_layer(xlaunch_config_command SOURCES ${sources} USES xlaunch_commands xlaunch_config xlaunch_hardware)
target_link_libraries(xlaunch_config_command
  PRIVATE xlaunch_cli11 Threads::Threads yaml-cpp::yaml-cpp)

if(XLAUNCH_BUILD_TESTS)
  add_executable(settings_page settings_page.cpp)
  xlaunch_target(settings_page)
  target_link_libraries(settings_page PRIVATE xlaunch_config)
endif()
