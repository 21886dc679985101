add_library(xlaunch_slurm STATIC
  command.cpp
  describe_job.cpp
  directives.cpp
  follow.cpp
  job_environment.cpp
  job_script.cpp
  submit.cpp
  time_limit.cpp
  tool.cpp)
xlaunch_target(xlaunch_slurm)
xlaunch_unity_group(xlaunch_slurm slurm)
target_link_libraries(xlaunch_slurm PUBLIC xlaunch_launch PRIVATE xlaunch_config)
