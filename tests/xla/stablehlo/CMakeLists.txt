xlaunch_program(xla_artifacts SOURCES xla_artifacts.cpp XLA UNOPTIMIZED)
