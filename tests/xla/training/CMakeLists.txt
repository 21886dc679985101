xlaunch_program(xla_training_tests SOURCES ranks.cpp cases.cpp LIBRARIES xlaunch_doctest_main
  UNOPTIMIZED XLA)
