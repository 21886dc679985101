find_package(CLI11 2.1 REQUIRED)

foreach(name bench_all_reduce bench_loader bench_memory bench_save bench_upload)
  xlaunch_program(${name} SOURCES ${name}.cpp LIBRARIES CLI11::CLI11)
endforeach()
xlaunch_program(bench_step SOURCES bench_step.cpp LIBRARIES CLI11::CLI11 xlaunch::exported XLA)
