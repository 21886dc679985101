find_package(Torch ${XLAUNCH_OLDEST_TORCH} REQUIRED)
if(CMAKE_VERSION VERSION_LESS 3.26)
  # It looks for the targets that libtorch's properties name in the folder of each program.
  get_directory_property(imported IMPORTED_TARGETS)
  foreach(target IN LISTS imported)
    set_target_properties(${target} PROPERTIES IMPORTED_GLOBAL ON)
  endforeach()
endif()
find_package(Threads REQUIRED)

# What a program compiles against, whichever runtime it then links.
xlaunch_layer(xlaunch_runtime_headers FOLDER include INTERFACE)
target_include_directories(xlaunch_runtime_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)
target_link_libraries(xlaunch_runtime_headers INTERFACE ${TORCH_LIBRARIES} Threads::Threads)

# The layers are object libraries, so that a program links one archive.
add_library(xlaunch_runtime STATIC)
function(runtime_layer folder)
  xlaunch_layer(xlaunch_runtime_${folder} FOLDER ${folder} OBJECT ${ARGN})
  target_sources(xlaunch_runtime PRIVATE $<TARGET_OBJECTS:xlaunch_runtime_${folder}>)
endfunction()

file(GLOB_RECURSE comm_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/comm comm/*.cpp)
list(FILTER comm_sources EXCLUDE REGEX "nccl_backend\\.cpp$")

xlaunch_layer(xlaunch_runtime_tensor FOLDER tensor INTERFACE USES xlaunch_runtime_headers)
runtime_layer(torch_compat USES xlaunch_runtime_headers)
runtime_layer(device USES xlaunch_runtime_torch_compat xlaunch_runtime_tensor xlaunch_contract)
# Gloo's backend and the reductions have flags of their own.
runtime_layer(comm USES xlaunch_runtime_device
  SOURCES ${comm_sources} ALONE gloo_backend.cpp shm/reductions.cpp)
runtime_layer(track USES xlaunch_runtime_comm)
runtime_layer(data USES xlaunch_runtime_comm)
runtime_layer(precision USES xlaunch_runtime_torch_compat)
runtime_layer(nn USES xlaunch_runtime_precision xlaunch_runtime_device)
runtime_layer(parallel USES xlaunch_runtime_comm)
runtime_layer(optim USES xlaunch_runtime_parallel)
runtime_layer(checkpoint
  USES xlaunch_runtime_optim xlaunch_runtime_data xlaunch_runtime_track xlaunch_store)
runtime_layer(training USES xlaunch_runtime_checkpoint xlaunch_runtime_precision)
runtime_layer(api USES xlaunch_runtime_training)

if(PROJECT_IS_TOP_LEVEL)
  add_library(xlaunch::runtime ALIAS xlaunch_runtime)
else()
  # Imported, as the installed one is: a parent can export what links it, and sees system headers.
  add_library(xlaunch::runtime INTERFACE IMPORTED GLOBAL)
  target_link_libraries(xlaunch::runtime INTERFACE xlaunch_runtime)
  target_include_directories(xlaunch::runtime INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)
endif()
xlaunch_target(xlaunch_runtime)
target_include_directories(xlaunch_runtime PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# The installed package links the libtorch that it finds, wherever that is.
target_link_libraries(xlaunch_runtime
  PUBLIC "$<BUILD_INTERFACE:${TORCH_LIBRARIES}>" Threads::Threads
  PRIVATE xlaunch_contract xlaunch_store)

set_source_files_properties(comm/shm/reductions.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)

find_path(XLAUNCH_GLOO_INCLUDE_DIR gloo/context.h PATHS ${TORCH_INCLUDE_DIRS} NO_DEFAULT_PATH)
if(NOT XLAUNCH_GLOO_INCLUDE_DIR)
  set_source_files_properties(comm/gloo_backend.cpp PROPERTIES
    INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/torch_compat/gloo_shim)
endif()

if(TARGET torch_cuda)
  set(XLAUNCH_TORCH_HAS_CUDA ON PARENT_SCOPE)
  # A wheel keeps NCCL in a package beside it.
  set(nccl_hints ${TORCH_INSTALL_PREFIX} ${TORCH_INSTALL_PREFIX}/../nvidia/nccl $ENV{NCCL_ROOT})
  find_path(XLAUNCH_NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_hints} PATH_SUFFIXES include)
  if(NOT XLAUNCH_NCCL_INCLUDE_DIR)
    message(FATAL_ERROR "This libtorch has CUDA, but nccl.h was not found. "
      "Install NCCL's headers, or set XLAUNCH_NCCL_INCLUDE_DIR to their folder.")
  endif()
  # The linker would otherwise check a wheel against the toolkit's libraries, which may be older.
  file(GLOB wheel_folders ${TORCH_INSTALL_PREFIX}/../nvidia/*/lib)
  list(TRANSFORM wheel_folders PREPEND "LINKER:-rpath-link,")
  target_link_options(xlaunch_runtime INTERFACE ${wheel_folders})
  target_sources(xlaunch_runtime_comm PRIVATE comm/nccl/nccl_backend.cpp)
  target_include_directories(xlaunch_runtime_comm SYSTEM PRIVATE ${XLAUNCH_NCCL_INCLUDE_DIR})
  set_source_files_properties(comm/nccl/nccl_backend.cpp PROPERTIES COMPILE_DEFINITIONS USE_C10D_NCCL)
else()
  target_sources(xlaunch_runtime_comm PRIVATE comm/nccl/no_nccl_backend.cpp)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(${PROJECT_SOURCE_DIR}/cmake/BuildIdentity.cmake)
  xlaunch_build_identity(identity)
  set(XLAUNCH_PREBUILT_FOR "${identity}" PARENT_SCOPE)
endif()
