xlaunch_program(exported_cases SOURCES cases.cpp LIBRARIES xlaunch::exported xlaunch_store UNOPTIMIZED)
