xlaunch_layer(xlaunch_supervise FOLDER supervise USES xlaunch_console xlaunch_plan)
target_link_libraries(xlaunch_supervise PRIVATE nlohmann_json::nlohmann_json)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp nodes/*.cpp ssh/*.cpp)
xlaunch_layer(xlaunch_launch_command SOURCES ${sources} USES xlaunch_supervise)
target_link_libraries(xlaunch_launch_command PRIVATE nlohmann_json::nlohmann_json)
