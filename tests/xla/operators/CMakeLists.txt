file(GLOB cases CONFIGURE_DEPENDS *.cpp)
xlaunch_program(xla_operator_tests SOURCES ${cases} LIBRARIES xlaunch::xla doctest::doctest UNOPTIMIZED)
