find_package(CLI11 2.1 REQUIRED)

add_executable(train_gpt train_gpt.cpp)
xlaunch_target(train_gpt)
target_link_libraries(train_gpt PRIVATE xlaunch::runtime CLI11::CLI11)

find_package(ZLIB)
if(ZLIB_FOUND)
  add_executable(train_mnist train_mnist.cpp)
  xlaunch_target(train_mnist)
  target_link_libraries(train_mnist PRIVATE xlaunch::runtime CLI11::CLI11 ZLIB::ZLIB)
else()
  message(WARNING "train_mnist is not built, as zlib was not found")
endif()
