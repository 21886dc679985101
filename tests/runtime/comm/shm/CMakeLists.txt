# The shared-memory protocol without libtorch, so that a thread sanitizer can see all of it.
find_package(Threads REQUIRED)
set(comm ${PROJECT_SOURCE_DIR}/runtime/comm)
add_executable(shm_tests
  protocol.cpp threaded_world.cpp ${comm}/error.cpp ${comm}/shm/segment.cpp ${comm}/shm/transport.cpp)
xlaunch_target(shm_tests)
xlaunch_unity_group(shm_tests shm)
target_link_libraries(shm_tests PRIVATE xlaunch_contract xlaunch_doctest_main Threads::Threads)
target_link_options(shm_tests PRIVATE LINKER:--wrap=mmap,--wrap=munmap)
add_test(NAME shm COMMAND shm_tests)
