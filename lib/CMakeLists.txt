# What both the launcher and the runtime use.
xlaunch_layer(xlaunch_base FOLDER base)
target_include_directories(xlaunch_base SYSTEM PUBLIC $<BUILD_INTERFACE:${XLAUNCH_JSON_INCLUDE_DIR}>)
find_package(Threads REQUIRED)
target_link_libraries(xlaunch_base PUBLIC Threads::Threads)
xlaunch_layer(xlaunch_contract FOLDER contract USES xlaunch_base)
target_compile_definitions(xlaunch_contract PRIVATE XLAUNCH_VERSION="${PROJECT_VERSION}")
xlaunch_layer(xlaunch_store FOLDER checkpoint USES xlaunch_base)
