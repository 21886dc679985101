# The driver is built into the program as a zip file, so that one binary is all there is to copy.
set(python_dir ${PROJECT_SOURCE_DIR}/python)
file(GLOB driver_files CONFIGURE_DEPENDS ${python_dir}/xlaunch_ray/*.py)
add_custom_command(OUTPUT driver_zip.cpp
  COMMAND ${CMAKE_COMMAND} -E chdir ${python_dir} ${CMAKE_COMMAND} -E tar cf
    ${CMAKE_CURRENT_BINARY_DIR}/driver.zip --format=zip --mtime=2020-01-01 ${driver_files}
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_driver.cmake
  DEPENDS ${driver_files} embed_driver.cmake
  VERBATIM)

xlaunch_layer(xlaunch_ray_command USES xlaunch_commands xlaunch_plan)
target_sources(xlaunch_ray_command PRIVATE driver_zip.cpp)
xlaunch_unity_group(xlaunch_ray_command xlaunch_ray_command)
