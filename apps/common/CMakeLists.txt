# What several commands use.
find_package(tomlplusplus 3.3 REQUIRED)

xlaunch_layer(xlaunch_hardware FOLDER hardware USES xlaunch_contract)
target_link_libraries(xlaunch_hardware PRIVATE ${CMAKE_DL_LIBS})

xlaunch_layer(xlaunch_config_file FOLDER config USES xlaunch_contract)
target_link_libraries(xlaunch_config_file PRIVATE tomlplusplus::tomlplusplus)
