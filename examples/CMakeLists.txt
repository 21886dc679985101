find_package(CLI11 2.1 REQUIRED)

xlaunch_program(train_gpt SOURCES train_gpt.cpp LIBRARIES CLI11::CLI11 XLA)
xlaunch_program(actor_critic SOURCES actor_critic.cpp)
xlaunch_program(tutorial_plain SOURCES tutorial/plain.cpp UNOPTIMIZED)
xlaunch_program(tutorial_prepared SOURCES tutorial/prepared.cpp UNOPTIMIZED)
xlaunch_program(tutorial_spawned SOURCES tutorial/spawned.cpp UNOPTIMIZED)
xlaunch_program(tutorial_resumable SOURCES tutorial/resumable.cpp LIBRARIES CLI11::CLI11 UNOPTIMIZED)

# outside/ is a project of its own. This target shows its source to editors and linters.
xlaunch_program(train_outside SOURCES outside/train.cpp EXCLUDE_FROM_ALL)

find_package(ZLIB)
if(ZLIB_FOUND)
  xlaunch_program(train_mnist SOURCES train_mnist.cpp LIBRARIES CLI11::CLI11 ZLIB::ZLIB XLA)
  xlaunch_program(train_lra SOURCES train_lra.cpp LIBRARIES CLI11::CLI11 ZLIB::ZLIB XLA)
else()
  message(WARNING "train_mnist and train_lra are not built, as zlib was not found")
endif()
