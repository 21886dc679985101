# pytest starts these programs through the launcher, on several numbers of ranks.
file(GLOB cases CONFIGURE_DEPENDS */*.cpp)
xlaunch_program(runtime_tests SOURCES ${cases} LIBRARIES xlaunch_doctest_main XLA UNOPTIMIZED)
xlaunch_program(runtime_scenarios SOURCES scenarios.cpp UNOPTIMIZED)
xlaunch_program(torchscript SOURCES torchscript.cpp UNOPTIMIZED)
xlaunch_program(unusual_loops SOURCES unusual_loops.cpp UNOPTIMIZED)
xlaunch_program(weights_files SOURCES weights.cpp UNOPTIMIZED)
xlaunch_program(spawner SOURCES spawner.cpp UNOPTIMIZED)
