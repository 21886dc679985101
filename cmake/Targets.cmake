# The build rules that every target of this project shares.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

function(xlaunch_target name)
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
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
