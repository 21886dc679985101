# What `cmake --install` installs. All of the component "relocatable" works wherever it is moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME relocatable)
set(data_folder ${CMAKE_INSTALL_DATADIR}/xlaunch)
set(sources_folder ${data_folder}/source)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/xlaunch)

install(FILES LICENSE NOTICE TYPE DOC)

if(XLAUNCH_BUILD_LAUNCHER)
  install(TARGETS xlaunch)
  if(XLAUNCH_HAS_STATIC_LIBSTDCXX)
    # conda's compiler adds a path into its environment, which CMake knows nothing of.
    install(CODE "
      set(folder \"${CMAKE_INSTALL_BINDIR}\")
      cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
      file(RPATH_REMOVE FILE \"\$ENV{DESTDIR}\${folder}/xlaunch\")")
  endif()

  foreach(library IN ITEMS cli11 tomlplusplus yaml-cpp-static libboost-devel
      cpptrace libdwarf libzlib zstd gcc-libs libstdc++)
    foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
      install(DIRECTORY ${prefix}/share/licenses/${library}
        DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses OPTIONAL)
    endforeach()
  endforeach()

  set(shells apps/complete/shells)
  install(FILES ${shells}/xlaunch.bash RENAME xlaunch
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES ${shells}/xlaunch.zsh RENAME _xlaunch
    DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
  install(FILES ${shells}/xlaunch.fish
    DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

  install(DIRECTORY configs python DESTINATION ${data_folder} PATTERN __pycache__ EXCLUDE)
endif()

if(XLAUNCH_BUILD_RUNTIME)
  set_target_properties(xlaunch_runtime PROPERTIES EXPORT_NAME runtime)
  set_target_properties(xlaunch_exported PROPERTIES EXPORT_NAME exported)
  set(libraries xlaunch_runtime xlaunch_exported xlaunch_store xlaunch_contract xlaunch_base)
  if(TARGET xlaunch_xla)
    set_target_properties(xlaunch_xla PROPERTIES EXPORT_NAME xla)
    list(APPEND libraries xlaunch_xla)
    set(XLAUNCH_PREBUILT_HAS_XLA ON)
  endif()
  install(TARGETS ${libraries}
    EXPORT xlaunchTargets
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT xlaunchTargets NAMESPACE xlaunch:: DESTINATION ${package_folder})
  install(DIRECTORY runtime/include/ TYPE INCLUDE)

  # These are tied to this machine's libtorch.
  set_target_properties(xlaunch-probe PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS xlaunch-probe COMPONENT probe OPTIONAL)
  if(TARGET train_exported)
    set_target_properties(train_exported PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS train_exported COMPONENT train_exported OPTIONAL)
  endif()
endif()

# The CMake package, and the sources that it builds for any other libtorch or compiler.
install(FILES CMakeLists.txt DESTINATION ${sources_folder})
install(FILES cmake/Json.cmake cmake/Layers.cmake cmake/MissingXla.cmake cmake/Targets.cmake
  DESTINATION ${sources_folder}/cmake)
install(DIRECTORY lib runtime DESTINATION ${sources_folder})
install(DIRECTORY apps/doctor/probe DESTINATION ${sources_folder}/apps/doctor)
install(DIRECTORY examples/outside DESTINATION ${data_folder}/examples
  FILES_MATCHING PATTERN CMakeLists.txt PATTERN train.cpp PATTERN build* EXCLUDE)

# nlohmann_json goes with those sources, so that building them needs nothing but libtorch. Its
# licence is looked for where its own release, the build environment and Debian keep it.
set(json_folder ${sources_folder}/${XLAUNCH_JSON_BUNDLE})
install(DIRECTORY ${XLAUNCH_JSON_INCLUDE_DIR}/nlohmann DESTINATION ${json_folder})
find_file(XLAUNCH_JSON_LICENSE NAMES LICENSE.MIT copyright
  PATHS ${XLAUNCH_JSON_INCLUDE_DIR}/..
  PATH_SUFFIXES share/licenses/nlohmann_json share/doc/nlohmann-json3-dev
  NO_DEFAULT_PATH)
if(XLAUNCH_JSON_LICENSE)
  install(FILES ${XLAUNCH_JSON_LICENSE} DESTINATION ${json_folder})
  install(FILES ${XLAUNCH_JSON_LICENSE} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses/nlohmann_json)
else()
  install(CODE [[message(WARNING
    "nlohmann_json's licence is not installed; set XLAUNCH_JSON_LICENSE to its file")]])
endif()

configure_package_config_file(cmake/xlaunchConfig.cmake.in package/xlaunchConfig.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS sources_folder NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(package/xlaunchConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/package/xlaunchConfig.cmake
  ${PROJECT_BINARY_DIR}/package/xlaunchConfigVersion.cmake
  cmake/BuildIdentity.cmake
  cmake/library_versions.in
  DESTINATION ${package_folder})
