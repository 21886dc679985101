# What the launcher and the runtime agree on. It needs only the standard library.
add_library(xlaunch_contract STATIC
  affinity.cpp
  atomic_file.cpp
  config_path.cpp
  crc32c.cpp
  environment.cpp
  hostlist.cpp
  json/parse.cpp
  json/value.cpp
  json/write.cpp
  local_path.cpp
  partial_file.cpp
  scheduler_task.cpp
  settings.cpp
  settings_table.cpp
  status_page.cpp
  text.cpp
  utf8.cpp
  worker_env.cpp)
xlaunch_target(xlaunch_contract)
xlaunch_unity_group(xlaunch_contract contract)

# Checkpoints on disk. The runtime links it, so it too needs only the standard library.
add_library(xlaunch_store STATIC
  checkpoint/catalog.cpp
  checkpoint/checkpoint.cpp
  checkpoint/folder.cpp
  checkpoint/folder_lock.cpp
  checkpoint/input_file.cpp
  checkpoint/json_fields.cpp
  checkpoint/manifest.cpp
  checkpoint/retention.cpp
  checkpoint/safetensors.cpp
  checkpoint/state_encoding.cpp
  checkpoint/tensor_info.cpp)
xlaunch_target(xlaunch_store)
xlaunch_unity_group(xlaunch_store store)
target_link_libraries(xlaunch_store PUBLIC xlaunch_contract)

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
    toml_file.cpp
    tpu.cpp)
  xlaunch_target(xlaunch_host)
  xlaunch_unity_group(xlaunch_host host)
  target_compile_options(xlaunch_host PRIVATE $<$<CONFIG:Release>:-Os>)
  target_link_libraries(xlaunch_host
    PUBLIC xlaunch_contract
    PRIVATE tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})
endif()
