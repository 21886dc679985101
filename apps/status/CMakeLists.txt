xlaunch_layer(xlaunch_status_command USES xlaunch_commands xlaunch_runs xlaunch_slurm xlaunch_store)
target_link_libraries(xlaunch_status_command PRIVATE xlaunch_cli11)
# It reads logs of millions of lines.
target_compile_options(xlaunch_status_command PRIVATE $<$<CONFIG:Release>:-O2>)
