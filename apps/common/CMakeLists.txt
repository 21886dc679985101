# What several commands use, from the bottom up.
xlaunch_layer(xlaunch_commands FOLDER commands INTERFACE USES xlaunch_base)
xlaunch_layer(xlaunch_text FOLDER text USES xlaunch_base)
xlaunch_layer(xlaunch_runs FOLDER runs USES xlaunch_contract xlaunch_text)
# It reads logs of millions of lines.
target_compile_options(xlaunch_runs PRIVATE $<$<CONFIG:Release>:-O2>)

xlaunch_layer(xlaunch_process FOLDER process USES xlaunch_base)
target_link_libraries(xlaunch_process PRIVATE Threads::Threads)
target_compile_definitions(xlaunch_process PRIVATE
  BOOST_PROCESS_V2_DISABLE_NOTIFY_FORK # the child only calls exec, so Asio has nothing to rebuild
  BOOST_PROCESS_V2_DISABLE_PIDFD_OPEN) # the kernels of many clusters lack it

xlaunch_layer(xlaunch_console FOLDER console USES xlaunch_process)

xlaunch_layer(xlaunch_net FOLDER net USES xlaunch_base)

xlaunch_layer(xlaunch_hardware FOLDER hardware USES xlaunch_contract)
target_link_libraries(xlaunch_hardware PRIVATE ${CMAKE_DL_LIBS})

xlaunch_layer(xlaunch_config FOLDER config USES xlaunch_contract xlaunch_text)
target_link_libraries(xlaunch_config PRIVATE tomlplusplus::tomlplusplus)

xlaunch_layer(xlaunch_import FOLDER import USES xlaunch_config xlaunch_hardware)
target_link_libraries(xlaunch_import PRIVATE yaml-cpp::yaml-cpp)

xlaunch_layer(xlaunch_options FOLDER options USES xlaunch_import xlaunch_net xlaunch_process)
target_link_libraries(xlaunch_options PRIVATE xlaunch_cli11)

xlaunch_layer(xlaunch_plan FOLDER plan USES xlaunch_options xlaunch_hardware)

xlaunch_layer(xlaunch_slurm FOLDER slurm USES xlaunch_plan)
