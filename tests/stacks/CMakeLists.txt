# Optimised, so that it has inlined calls.
add_executable(plain_rank plain_rank.cpp)
xlaunch_target(plain_rank)
target_compile_options(plain_rank PRIVATE -O2 -g)
target_link_libraries(plain_rank PRIVATE xlaunch_contract)

if(XLAUNCH_BUILD_RUNTIME)
  xlaunch_program(faulty_training SOURCES faulty_training.cpp UNOPTIMIZED)
  target_compile_options(faulty_training_objects PRIVATE -g)
endif()
