# probe/ is built with the runtime.
xlaunch_layer(xlaunch_doctor_command SOURCES command.cpp machine.cpp USES xlaunch_commands xlaunch_plan)
target_compile_definitions(xlaunch_doctor_command PRIVATE XLAUNCH_VERSION="${PROJECT_VERSION}")
