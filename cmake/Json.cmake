# Sets XLAUNCH_JSON_INCLUDE_DIR to the folder that holds nlohmann/json.hpp. It is a folder and not a
# target, so that it cannot clash with a parent project's own nlohmann_json.
set(XLAUNCH_JSON_BUNDLE third_party/nlohmann_json)

if(EXISTS ${PROJECT_SOURCE_DIR}/${XLAUNCH_JSON_BUNDLE})
  # These are the installed sources, and Install.cmake has put the headers among them.
  set(XLAUNCH_JSON_INCLUDE_DIR ${PROJECT_SOURCE_DIR}/${XLAUNCH_JSON_BUNDLE})
  return()
endif()

find_package(nlohmann_json 3.11 QUIET)
if(nlohmann_json_FOUND)
  get_target_property(folders nlohmann_json::nlohmann_json INTERFACE_INCLUDE_DIRECTORIES)
  list(GET folders 0 XLAUNCH_JSON_INCLUDE_DIR)
  return()
endif()

message(STATUS "xlaunch: nlohmann_json 3.11 or later was not found, so 3.12.0 is fetched")
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()
include(FetchContent)
FetchContent_Declare(xlaunch_json
  URL https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  URL_HASH SHA256=4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187
  # That folder has no CMakeLists.txt, so no target is added.
  SOURCE_SUBDIR include)
FetchContent_MakeAvailable(xlaunch_json)
set(XLAUNCH_JSON_INCLUDE_DIR ${xlaunch_json_SOURCE_DIR}/include)
