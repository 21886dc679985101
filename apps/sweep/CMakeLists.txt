find_package(tomlplusplus 3.3 REQUIRED)

add_library(xlaunch_sweep STATIC
  axes.cpp
  command.cpp
  device_pool.cpp
  events.cpp
  grid.cpp
  job_arrays.cpp
  local_runs.cpp
  matrix.cpp
  metric.cpp
  pause.cpp
  request.cpp
  results.cpp
  run_folder.cpp
  sweep_file.cpp)
xlaunch_target(xlaunch_sweep)
xlaunch_unity_group(xlaunch_sweep sweep)
# GCC takes a source that a unity group includes for a header, whose classes others may see.
target_compile_options(xlaunch_sweep PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_libraries(xlaunch_sweep PRIVATE
  xlaunch_config xlaunch_slurm xlaunch_store tomlplusplus::tomlplusplus)
