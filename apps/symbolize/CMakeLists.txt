# A program of its own, so that neither xlaunch nor the runtime links cpptrace.
find_package(cpptrace 1.0 QUIET)
if(NOT cpptrace_FOUND)
  message(WARNING "xlaunch-symbolize is not built, as cpptrace 1.0 was not found, so stacks will "
    "show addresses in place of names. Install cpptrace, and add its folder to CMAKE_PREFIX_PATH.")
  return()
endif()
xlaunch_layer(xlaunch-symbolize EXECUTABLE USES xlaunch_base)
target_link_libraries(xlaunch-symbolize PRIVATE cpptrace::cpptrace)
add_dependencies(xlaunch xlaunch-symbolize)

# It is installed with its libraries, which stay shared so that libdwarf can be replaced, as that
# one's licence asks. The rules are here so that scripts/gpu-check.sh can install this folder alone.
if(PROJECT_IS_TOP_LEVEL)
  include(GNUInstallDirs)
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME relocatable)
  install(TARGETS xlaunch-symbolize RUNTIME_DEPENDENCY_SET symbolizer)
  install(RUNTIME_DEPENDENCY_SET symbolizer DESTINATION ${CMAKE_INSTALL_LIBDIR}/xlaunch
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so"
    POST_EXCLUDE_REGEXES "^(/usr)?/lib")
  # INSTALL_RPATH would keep the path into its environment that conda's compiler adds.
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/xlaunch)
  set_target_properties(xlaunch-symbolize PROPERTIES INSTALL_RPATH $ORIGIN/${libraries})
  install(CODE "
    set(folder \"${CMAKE_INSTALL_BINDIR}\")
    cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
    file(RPATH_SET FILE \"\$ENV{DESTDIR}\${folder}/xlaunch-symbolize\"
      NEW_RPATH \"$ORIGIN/${libraries}\")
    if(CMAKE_INSTALL_DO_STRIP) # conda's libstdc++ has 20 MB of debug information
      file(GLOB copies \"\$ENV{DESTDIR}\${folder}/${libraries}/*.so*\")
      execute_process(COMMAND \"${CMAKE_STRIP}\" \${copies})
    endif()")
endif()
