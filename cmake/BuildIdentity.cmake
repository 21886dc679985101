# Names all that a compiled runtime depends on. Call it after find_package(Torch).
function(xlaunch_build_identity result)
  # One version of libtorch comes in many builds, which c10, its smallest library, tells apart.
  get_target_property(c10_file c10 LOCATION)
  file(SHA256 "${c10_file}" c10_hash)
  string(SUBSTRING ${c10_hash} 0 12 c10_hash)
  set(device CPU)
  if(TARGET torch_cuda)
    set(device CUDA)
  endif()
  string(REGEX MATCH "^[0-9]+" compiler_major "${CMAKE_CXX_COMPILER_VERSION}")

  set(header "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/library_versions.in")
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_COMPILER_ARG1} ${CMAKE_CXX_FLAGS}")
  if(CMAKE_SYSROOT)
    list(APPEND flags "--sysroot=${CMAKE_SYSROOT}")
  endif()
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" ${flags} -E -P -x c++ "${header}"
    OUTPUT_VARIABLE expanded COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "versions: ([^\n]*)" expanded "${expanded}")
  string(REPLACE " . " "." libraries "${CMAKE_MATCH_1}")

  set(torch "libtorch ${Torch_VERSION} (${device}, ${c10_hash})")
  set(${result} "${torch}, ${CMAKE_CXX_COMPILER_ID} ${compiler_major}, ${libraries}" PARENT_SCOPE)
endfunction()
