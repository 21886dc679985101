find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS mock/*.cpp)
add_library(mock_pjrt MODULE ${sources})
xlaunch_target(mock_pjrt)
xlaunch_unity_group(mock_pjrt mock)
target_compile_options(mock_pjrt PRIVATE -O1)
target_include_directories(mock_pjrt SYSTEM PRIVATE ${XLAUNCH_PJRT_INCLUDE_DIR})
target_link_libraries(mock_pjrt PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(mock_pjrt PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The client alone, without the rest of the runtime.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ${PROJECT_SOURCE_DIR}/runtime/device/xla/pjrt/*.cpp)
add_executable(pjrt_tests ${sources})
xlaunch_target(pjrt_tests)
xlaunch_unity_group(pjrt_tests pjrt)
target_compile_options(pjrt_tests PRIVATE -O0)
target_include_directories(pjrt_tests SYSTEM PRIVATE ${XLAUNCH_PJRT_INCLUDE_DIR})
target_link_libraries(pjrt_tests PRIVATE
  c10 xlaunch_base xlaunch_doctest_main Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(pjrt_tests mock_pjrt)
