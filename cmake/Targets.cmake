# The build rules that every target of this project shares.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

function(xlaunch_target name)
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  # A unity source includes by absolute path, which __FILE__ would hand to messages and to ccache.
  target_compile_options(${name} PRIVATE "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")
  if(PROJECT_IS_TOP_LEVEL OR XLAUNCH_WARNINGS_AS_ERRORS)
    target_compile_options(${name} PRIVATE -Wall -Wextra -Wpedantic -Wshadow
      # Options structs are meant to be initialised in part.
      -Wno-missing-field-initializers
      $<$<BOOL:${XLAUNCH_WARNINGS_AS_ERRORS}>:-Werror>)
  else()
    # A parent's warning flags, -Werror among them, are meant for its own code.
    target_compile_options(${name} PRIVATE -w)
  endif()
  set_target_properties(${name} PROPERTIES
    CXX_EXTENSIONS OFF
    POSITION_INDEPENDENT_CODE ON
    UNITY_BUILD OFF
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

# xlaunch_unity_group(TARGET GROUP [SOURCE...]): compiles the sources, or all of the target's, as one
# unit, so that their headers are parsed once. Their file-local names must not clash.
function(xlaunch_unity_group target group)
  set(sources ${ARGN})
  if(NOT sources)
    get_target_property(sources ${target} SOURCES)
  endif()
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${XLAUNCH_UNITY_BUILD}
    UNITY_BUILD_MODE GROUP)
endfunction()

# Adds xlaunch_cli11: the CLI11 that was found, compiled once where it would be in every user.
function(xlaunch_add_cli11)
  if(TARGET xlaunch_cli11)
    return()
  endif()
  get_target_property(type CLI11::CLI11 TYPE)
  get_target_property(folders CLI11::CLI11 INTERFACE_INCLUDE_DIRECTORIES)
  list(TRANSFORM folders APPEND /CLI/impl/*_inl.hpp)
  file(GLOB definitions ${folders})
  if(NOT type STREQUAL "INTERFACE_LIBRARY" OR NOT definitions)
    # It is compiled already, or too old to keep its definitions apart.
    add_library(xlaunch_cli11 INTERFACE)
    target_link_libraries(xlaunch_cli11 INTERFACE CLI11::CLI11)
    return()
  endif()
  list(TRANSFORM definitions REPLACE "^.*/(CLI/impl/.*)$" "#include <\\1>\n")
  string(JOIN "" text "#include <CLI/CLI.hpp>\n" ${definitions})
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cli11.cpp CONTENT "${text}")
  add_library(xlaunch_cli11 STATIC EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/cli11.cpp)
  xlaunch_target(xlaunch_cli11)
  target_compile_definitions(xlaunch_cli11 PUBLIC CLI11_COMPILE)
  # With a section for each function, the linker drops those that the launcher does not call.
  target_compile_options(xlaunch_cli11 PRIVATE -ffunction-sections $<$<CONFIG:Release>:-Os>)
  target_link_libraries(xlaunch_cli11 PUBLIC CLI11::CLI11)
endfunction()

# xlaunch_program(NAME SOURCES file... [LIBRARIES library...] [XLA] [UNOPTIMIZED]
# [EXCLUDE_FROM_ALL]): a program on the runtime, and with XLA on xlaunch::xla too, where that is
# built. Its sources are the object library NAME_objects, which brings LIBRARIES but neither of
# those, so that they can be linked with another runtime too.
function(xlaunch_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "XLA;UNOPTIMIZED;EXCLUDE_FROM_ALL" "" "SOURCES;LIBRARIES")
  if(CLI11::CLI11 IN_LIST arg_LIBRARIES)
    xlaunch_add_cli11()
    list(TRANSFORM arg_LIBRARIES REPLACE "^CLI11::CLI11$" xlaunch_cli11)
  endif()
  set(objects ${name}_objects)
  add_library(${objects} OBJECT EXCLUDE_FROM_ALL ${arg_SOURCES})
  xlaunch_target(${objects})
  target_link_libraries(${objects} PUBLIC xlaunch_runtime_headers ${arg_LIBRARIES})
  list(LENGTH arg_SOURCES count)
  if(count GREATER 1)
    xlaunch_unity_group(${objects} ${name})
  endif()
  if(arg_UNOPTIMIZED)
    target_compile_options(${objects} PRIVATE -O0)
  endif()

  add_executable(${name})
  xlaunch_target(${name})
  target_link_libraries(${name} PRIVATE ${objects} xlaunch::runtime)
  if(arg_XLA AND TARGET xlaunch_xla)
    target_link_libraries(${name} PRIVATE xlaunch::xla)
  endif()
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ${arg_EXCLUDE_FROM_ALL})
endfunction()
