cmake_minimum_required(VERSION 3.26)
set(CMAKE_OSX_DEPLOYMENT_TARGET 13.0 CACHE STRING "Metal 3 needs macOS 13")
project(mtlconv VERSION 0.1.0 LANGUAGES CXX)

option(MTLCONV_METAL "Build the Metal back end" ${APPLE})
set(MTLCONV_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if there is a GPU")
set(MTLCONV_OPENCL AUTO CACHE STRING "Build the OpenCL back end: ON, OFF, or AUTO if it can be")
option(MTLCONV_PYTHON "Build the Python module" OFF)
option(MTLCONV_TESTS "Build the C++ tests" OFF)
option(MTLCONV_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Inside a project that chose no build type, the kernels would otherwise be left unoptimised.
if(NOT CMAKE_CXX_FLAGS MATCHES "-O")
  add_compile_options($<$<CONFIG:>:-O3>)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${MTLCONV_WERROR}>:-Werror>)
# Clang 19 blames the caller of std::stable_sort for a deprecated call inside libstdc++ 12.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)

find_package(Threads REQUIRED)
include(cmake/Embed.cmake)
include(cmake/KernelsHash.cmake)

# Shared, so that Python, Cython and C++ code in one process use the same queues and threads.
if(MTLCONV_PYTHON OR BUILD_SHARED_LIBS OR NOT DEFINED BUILD_SHARED_LIBS)
  add_library(mtlconv SHARED)
else()
  add_library(mtlconv STATIC)
  add_compile_definitions(MTLCONV_STATIC)
  target_compile_definitions(mtlconv INTERFACE MTLCONV_STATIC)
endif()
# Few translation units, since the standard headers take longer than the code.
set_target_properties(mtlconv PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
function(mtlconv_add_unit name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
  target_sources(mtlconv PRIVATE ${sources})
endfunction()
# -O3 would only take longer.
target_compile_options(mtlconv PRIVATE "$<$<CONFIG:Release>:-O2;-ftree-vectorize>")
mtlconv_add_unit(core cpp/base/*.cpp cpp/ops/*.cpp cpp/runtime/*.cpp)
mtlconv_add_unit(gpu cpp/gpu/*.cpp)
mtlconv_add_unit(gpu_kernels cpp/gpu/*/*.cpp)
mtlconv_add_unit(api cpp/api/*.cpp)
# Much code that runs once a model, or once a launch. Optimising it further only slows the build.
file(GLOB model_sources CONFIGURE_DEPENDS cpp/graph/*.cpp cpp/graph/*/*.cpp cpp/api/*/*.cpp)
add_library(mtlconv_models OBJECT ${model_sources})
set_target_properties(mtlconv_models PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(mtlconv_models PRIVATE cpp cpp/include)
target_compile_options(mtlconv_models PRIVATE $<$<CONFIG:Release>:-O1>)
target_sources(mtlconv PRIVATE $<TARGET_OBJECTS:mtlconv_models>)
mtlconv_add_kernels_hash(mtlconv)
add_library(mtlconv::mtlconv ALIAS mtlconv)
target_compile_features(mtlconv PUBLIC cxx_std_17)
target_include_directories(mtlconv
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>
  PRIVATE cpp shaders .)
target_link_libraries(mtlconv PRIVATE Threads::Threads)
# What a user of the static library must find too. The back ends add theirs.
set(MTLCONV_DEPENDENCIES Threads)

# Each file is one family of kernels, and is compiled by itself.
file(GLOB MTLCONV_SHADERS CONFIGURE_DEPENDS shaders/*/*.metal)
file(GLOB_RECURSE MTLCONV_SHADER_HEADERS CONFIGURE_DEPENDS shaders/*.h)

include(cmake/Cpu.cmake)
include(cmake/Cuda.cmake)
include(cmake/OpenCL.cmake)
include(cmake/Slang.cmake)
if(MTLCONV_METAL)
  include(cmake/Metal.cmake)
endif()
include(cmake/Install.cmake)

if(MTLCONV_PYTHON)
  add_subdirectory(python)
endif()
if(MTLCONV_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
