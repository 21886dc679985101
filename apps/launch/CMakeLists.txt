xlaunch_layer(xlaunch_supervise FOLDER supervise USES xlaunch_console xlaunch_plan)
xlaunch_layer(xlaunch_etcd FOLDER etcd USES xlaunch_net xlaunch_process)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp nodes/*.cpp ssh/*.cpp)
xlaunch_layer(xlaunch_launch_command SOURCES ${sources}
  USES xlaunch_commands xlaunch_etcd xlaunch_supervise)
