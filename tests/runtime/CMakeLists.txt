# pytest starts these programs through the launcher, on several numbers of ranks.
file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
add_executable(runtime_tests ${cases})
xlaunch_target(runtime_tests)
target_link_libraries(runtime_tests PRIVATE xlaunch::runtime xlaunch_doctest_main)

add_executable(runtime_scenarios scenarios.cpp)
xlaunch_target(runtime_scenarios)
target_link_libraries(runtime_scenarios PRIVATE xlaunch::runtime)

add_executable(unusual_loops unusual_loops.cpp)
xlaunch_target(unusual_loops)
target_link_libraries(unusual_loops PRIVATE xlaunch::runtime)
