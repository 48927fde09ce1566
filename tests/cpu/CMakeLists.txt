# The CPU back end by itself, without the public classes or a GPU, so that it is quick to cross-compile.
cmake_minimum_required(VERSION 3.26)
project(mtlconv_cpu_tests LANGUAGES CXX)

# As in the library, so that these are the objects that ship, and a compiler cache has them.
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Werror)
find_package(Threads REQUIRED)

set(root ${PROJECT_SOURCE_DIR}/../..)
file(GLOB core ${root}/cpp/base/*.cpp ${root}/cpp/ops/*.cpp ${root}/cpp/runtime/*.cpp)
add_library(mtlconv STATIC ${core})
set_target_properties(mtlconv PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(mtlconv PRIVATE -O1)
target_include_directories(mtlconv PUBLIC ${root}/tests ${root}/cpp ${root}/cpp/include)
target_link_libraries(mtlconv PUBLIC Threads::Threads)
include(${root}/cmake/Cpu.cmake)

foreach(name kernels runtime)
  add_library(${name} OBJECT test_${name}.cpp)
  target_link_libraries(${name} PUBLIC mtlconv)
  target_compile_options(${name} PRIVATE -O1)
  add_executable(test_${name})
  target_link_libraries(test_${name} PRIVATE ${name})
endforeach()

if(MTLCONV_X86_64)
  # These kernels take the place of the library's baseline ones.
  mtlconv_cpu_objects(emulated ${root}/cpp/cpu/simd/isa.cpp)
  target_include_directories(emulated BEFORE PRIVATE emulated)
  target_compile_definitions(emulated PRIVATE MTLCONV_ISA=baseline __AVX512BW__ __AVX512VL__)
  target_compile_options(emulated PRIVATE -Og -Wno-psabi)
  add_executable(test_emulated $<TARGET_OBJECTS:emulated>)
  target_link_libraries(test_emulated PRIVATE kernels)
endif()
