find_package(Boost 1.88 CONFIG REQUIRED)
find_package(CLI11 2.4 REQUIRED)
find_package(Threads REQUIRED)
find_package(tomlplusplus 3.3 REQUIRED)
find_package(yaml-cpp 0.8 REQUIRED)
xlaunch_add_cli11()

# The launcher mostly waits, so its cost is the code that it pages in.
add_compile_options($<$<CONFIG:Release>:-Os>)
link_libraries(Boost::headers)

add_subdirectory(common)
# No command uses another.
set(commands checkpoint complete config doctor launch ray slurm status sweep track)
foreach(command IN LISTS commands)
  add_subdirectory(${command})
endforeach()
list(TRANSFORM commands REPLACE ".+" "xlaunch_\\0_command")

xlaunch_layer(xlaunch EXECUTABLE SOURCES main.cpp USES ${commands})
add_subdirectory(symbolize)
target_compile_definitions(xlaunch PRIVATE XLAUNCH_VERSION="${PROJECT_VERSION}")
target_link_options(xlaunch PRIVATE LINKER:--as-needed LINKER:--gc-sections)
# So that it runs on a machine that has only a C library.
include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++;-static-libgcc" XLAUNCH_HAS_STATIC_LIBSTDCXX)
if(XLAUNCH_HAS_STATIC_LIBSTDCXX)
  target_link_options(xlaunch PRIVATE -static-libstdc++ -static-libgcc)
endif()
