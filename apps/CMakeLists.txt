find_package(CLI11 2.4 REQUIRED)
xlaunch_add_cli11()

# The launcher mostly waits, so its cost is the code that it pages in.
add_compile_options($<$<CONFIG:Release>:-Os>)

add_subdirectory(common)
add_subdirectory(checkpoint)
add_subdirectory(complete)
add_subdirectory(config)
add_subdirectory(doctor)
add_subdirectory(launch)
add_subdirectory(ray)
add_subdirectory(slurm)
add_subdirectory(sweep)

# Here, so that the launcher's own build file need not know each command.
target_link_libraries(xlaunch PRIVATE xlaunch_complete_command
  xlaunch_checkpoint_command xlaunch_doctor_command xlaunch_ray_command xlaunch_slurm xlaunch_sweep)
