find_package(CLI11 2.1 REQUIRED)

function(xlaunch_example name source)
  add_executable(${name} ${source})
  xlaunch_target(${name})
  target_link_libraries(${name} PRIVATE xlaunch::runtime ${ARGN})
endfunction()

xlaunch_example(train_gpt train_gpt.cpp CLI11::CLI11)
xlaunch_example(actor_critic actor_critic.cpp)
xlaunch_example(tutorial_plain tutorial/plain.cpp)
xlaunch_example(tutorial_prepared tutorial/prepared.cpp)
xlaunch_example(tutorial_resumable tutorial/resumable.cpp CLI11::CLI11)

# outside/ is a project of its own. This target shows its source to editors and linters.
xlaunch_example(train_outside outside/train.cpp)
set_target_properties(train_outside PROPERTIES EXCLUDE_FROM_ALL ON)

find_package(ZLIB)
if(ZLIB_FOUND)
  xlaunch_example(train_mnist train_mnist.cpp CLI11::CLI11 ZLIB::ZLIB)
  xlaunch_example(train_lra train_lra.cpp CLI11::CLI11 ZLIB::ZLIB)
else()
  message(WARNING "train_mnist and train_lra are not built, as zlib was not found")
endif()
