find_package(Boost 1.88 CONFIG REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Threads REQUIRED)

add_library(xlaunch_launch STATIC
  # From the command line to a plan.
  command_line.cpp
  devices.cpp
  dry_run.cpp
  output_options.cpp
  plan.cpp
  program.cpp
  run_command.cpp
  run_flags.cpp
  run_options.cpp
  shell_words.cpp
  # Supervision.
  boost_process_support.cpp
  child_process.cpp
  clock.cpp
  error_file.cpp
  event_loop.cpp
  guardian.cpp
  hang.cpp
  held_port.cpp
  oom_kills.cpp
  open_files.cpp
  outcome.cpp
  poller.cpp
  process_tree.cpp
  rank_process.cpp
  signals.cpp
  straggler.cpp
  supervisor.cpp
  terminal_input.cpp
  worker.cpp
  worker_group.cpp
  # Several nodes.
  nodes/coordinator.cpp
  nodes/dialer.cpp
  nodes/door.cpp
  nodes/introduction.cpp
  nodes/link.cpp
  nodes/message.cpp
  nodes/network.cpp
  nodes/node.cpp
  nodes/rank_codec.cpp
  nodes/rendezvous_conf.cpp
  nodes/roster.cpp
  nodes/round.cpp
  nodes/secret.cpp
  nodes/verdict.cpp
  ssh/host_list.cpp
  ssh/remote_node.cpp
  ssh/sessions.cpp
  ssh/ssh_plan.cpp
  # Presentation.
  console.cpp
  console_writer.cpp
  hang_report.cpp
  line_merger.cpp
  report.cpp
  worker_output.cpp)
xlaunch_target(xlaunch_launch)
get_target_property(nodes xlaunch_launch SOURCES)
set(launch ${nodes})
list(FILTER nodes INCLUDE REGEX "/")
# child_process.cpp must be the first to include Boost.Process, which it configures.
list(FILTER launch EXCLUDE REGEX "/|^child_process|^boost_process")
xlaunch_unity_group(xlaunch_launch launch ${launch})
xlaunch_unity_group(xlaunch_launch nodes ${nodes})
target_link_libraries(xlaunch_launch
  PUBLIC xlaunch_hardware xlaunch_config_file
  PRIVATE Boost::headers xlaunch_cli11 nlohmann_json::nlohmann_json Threads::Threads)

add_executable(xlaunch main.cpp)
xlaunch_target(xlaunch)
target_compile_definitions(xlaunch PRIVATE XLAUNCH_VERSION="${PROJECT_VERSION}")
target_link_libraries(xlaunch PRIVATE xlaunch_config xlaunch_launch)
target_link_options(xlaunch PRIVATE LINKER:--as-needed LINKER:--gc-sections)
# So that it runs on a machine that has only a C library.
include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++;-static-libgcc" XLAUNCH_HAS_STATIC_LIBSTDCXX)
if(XLAUNCH_HAS_STATIC_LIBSTDCXX)
  target_link_options(xlaunch PRIVATE -static-libstdc++ -static-libgcc)
endif()
