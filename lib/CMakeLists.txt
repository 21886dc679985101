# What the launcher and the runtime agree on. It needs only the standard library.
add_library(xlaunch_contract STATIC
  atomic_file.cpp
  config_path.cpp
  crc32c.cpp
  environment.cpp
  settings.cpp
  settings_table.cpp
  status_page.cpp
  text.cpp
  worker_env.cpp)
xlaunch_target(xlaunch_contract)

if(XLAUNCH_BUILD_LAUNCHER)
  # What only the launcher needs: the config file and the hardware.
  find_package(tomlplusplus 3.3 REQUIRED)
  add_library(xlaunch_host STATIC
    config_file.cpp
    config_names.cpp
    config_text.cpp
    hardware.cpp
    hardware_cpu.cpp
    hardware_gpu.cpp
    tpu.cpp)
  xlaunch_target(xlaunch_host)
  target_link_libraries(xlaunch_host
    PUBLIC xlaunch_contract
    PRIVATE tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})
endif()
