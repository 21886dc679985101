find_package(CLI11 2.1 REQUIRED)

function(xlaunch_example name source)
  add_executable(${name} ${source})
  xlaunch_target(${name})
  target_link_libraries(${name} PRIVATE xlaunch::runtime ${ARGN})
endfunction()

xlaunch_example(train_gpt train_gpt.cpp CLI11::CLI11)

find_package(ZLIB)
if(ZLIB_FOUND)
  xlaunch_example(train_mnist train_mnist.cpp CLI11::CLI11 ZLIB::ZLIB)
  xlaunch_example(train_lra train_lra.cpp CLI11::CLI11 ZLIB::ZLIB)
else()
  message(WARNING "train_mnist and train_lra are not built, as zlib was not found")
endif()
