xlaunch_layer(xlaunch_sweep_command
  USES xlaunch_commands xlaunch_console xlaunch_runs xlaunch_slurm xlaunch_store)
target_link_libraries(xlaunch_sweep_command PRIVATE tomlplusplus::tomlplusplus)
# GCC takes a source that a unity group includes for a header, whose classes others may see.
target_compile_options(xlaunch_sweep_command
  PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
