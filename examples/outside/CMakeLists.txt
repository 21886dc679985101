# A project of your own starts as a copy of this folder.
cmake_minimum_required(VERSION 3.21)
project(outside LANGUAGES CXX)

if(XLAUNCH_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(xlaunch GIT_REPOSITORY ${XLAUNCH_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(xlaunch)
else()
  find_package(xlaunch 0.1 REQUIRED)
endif()

add_executable(train train.cpp)
target_link_libraries(train PRIVATE xlaunch::runtime)
