# One program holds the C++ tests in tests/apps and tests/lib. This folder has their helpers.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/tests/apps/*.cpp ${PROJECT_SOURCE_DIR}/tests/lib/*.cpp)
add_executable(unit_tests ${sources})
xlaunch_target(unit_tests)
xlaunch_unity_group(unit_tests unit)
target_compile_options(unit_tests PRIVATE -O0)
target_link_libraries(unit_tests PRIVATE
  xlaunch_doctest_main xlaunch_config_command xlaunch_launch_command xlaunch_store)
add_test(NAME unit COMMAND unit_tests)

# Lets a test in Python make each call of a store.
add_executable(store_driver store_driver.cpp)
xlaunch_target(store_driver)
target_link_libraries(store_driver PRIVATE xlaunch_store)

# What the tests of --debug-rank run under gdb.
add_executable(debuggee debuggee.cpp)
xlaunch_target(debuggee)
target_compile_options(debuggee PRIVATE -g -O0 -fno-sanitize=all)
target_link_options(debuggee PRIVATE -fno-sanitize=all)

# Stands in for the NVIDIA driver where a test puts its folder on LD_LIBRARY_PATH.
add_library(mock_nvml SHARED mock_nvml/nvml.cpp)
xlaunch_target(mock_nvml)
# Like the real one: a program with a static sanitizer could not load it otherwise.
target_compile_options(mock_nvml PRIVATE -fno-sanitize=all)
target_link_options(mock_nvml PRIVATE -fno-sanitize=all)
set_target_properties(mock_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock_nvml)
add_dependencies(unit_tests mock_nvml)

# Stands in for a machine with other CPUs where a test names it in LD_PRELOAD.
add_library(mock_affinity SHARED mock_affinity/affinity.cpp)
xlaunch_target(mock_affinity)
target_compile_options(mock_affinity PRIVATE -fno-sanitize=all)
target_link_options(mock_affinity PRIVATE -fno-sanitize=all)
set_target_properties(mock_affinity PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(unit_tests mock_affinity)

# Stands in for a network file system where a test names it in LD_PRELOAD.
add_library(mock_file_system SHARED mock_file_system/file_system.cpp)
xlaunch_target(mock_file_system)
target_compile_options(mock_file_system PRIVATE -fno-sanitize=all)
target_link_options(mock_file_system PRIVATE -fno-sanitize=all)
target_link_libraries(mock_file_system PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(mock_file_system PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(unit_tests mock_file_system)
