find_package(CLI11 2.1 REQUIRED)

foreach(name bench_all_reduce bench_loader bench_memory bench_save bench_step)
  add_executable(${name} ${name}.cpp)
  xlaunch_target(${name})
  target_link_libraries(${name} PRIVATE xlaunch::runtime CLI11::CLI11)
endforeach()
