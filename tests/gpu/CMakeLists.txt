# These need the simulator's controls, so they exist only in bin/sim/.
function(gpu_test_objects name)
  add_library(${name}_objects OBJECT ${ARGN})
  xlaunch_target(${name}_objects)
  target_compile_options(${name}_objects PRIVATE -O0)
  target_link_libraries(${name}_objects PUBLIC xlaunch_runtime_headers doctest::doctest)
endfunction()

foreach(name faults violations)
  gpu_test_objects(gpu_${name} ${name}.cpp)
  xlaunch_simulated(gpu_${name})
endforeach()

file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
gpu_test_objects(gpu_cases ${cases})
xlaunch_unity_group(gpu_cases_objects gpu_cases)
target_link_libraries(sim_runtime_tests PRIVATE gpu_cases_objects)
