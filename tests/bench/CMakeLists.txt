add_executable(bench_memory bench_memory.cpp)
xlaunch_target(bench_memory)
target_link_libraries(bench_memory PRIVATE xlaunch::runtime)
