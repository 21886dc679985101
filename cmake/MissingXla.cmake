# Stands in for xlaunch::xla where it cannot be built, so that only what links it fails.
function(xlaunch_add_missing_xla)
  set(source "${CMAKE_BINARY_DIR}/xlaunch_xla_is_missing.cpp")
  string(JOIN " " message
    "xlaunch::xla needs PJRT's header. Run `pip install --target DIR xla-cpu-pjrt==0.0.1`, and"
    "configure with -DXLAUNCH_PJRT_INCLUDE_DIR=DIR/xla_plugins/xla_cpu_pjrt/include")
  file(CONFIGURE OUTPUT "${source}" CONTENT "#error \"${message}\"\n")
  add_library(xlaunch::xla INTERFACE IMPORTED GLOBAL)
  target_sources(xlaunch::xla INTERFACE "${source}")
  target_link_libraries(xlaunch::xla INTERFACE xlaunch::runtime)
endfunction()
