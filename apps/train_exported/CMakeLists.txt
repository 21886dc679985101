# Built with the runtime, as the launcher never links libtorch.
find_package(CLI11 2.1 REQUIRED)
xlaunch_layer(xlaunch_train_exported_layer INTERFACE USES xlaunch_runtime_checkpoint)
xlaunch_program(train_exported SOURCES main.cpp LIBRARIES CLI11::CLI11 xlaunch::exported xlaunch_store XLA)
