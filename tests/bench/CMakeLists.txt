find_package(CLI11 2.1 REQUIRED)

foreach(name bench_all_reduce bench_loader bench_memory bench_save bench_step)
  xlaunch_program(${name} SOURCES ${name}.cpp LIBRARIES CLI11::CLI11)
endforeach()
