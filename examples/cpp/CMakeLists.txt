# With an installed library:  cmake -B build -DCMAKE_PREFIX_PATH=<prefix>
# With the Python package:    cmake -B build -Dmtlconv_DIR=$(python -m mtlconv --cmake-dir)
# With the source:            cmake -B build -DMTLCONV_SOURCE=<checkout>
# Then:                       cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.26)
project(mtlconv_example LANGUAGES CXX)

set(MTLCONV_SOURCE "" CACHE PATH "Build mtlconv from this folder, instead of finding it installed")
if(MTLCONV_SOURCE)
  add_subdirectory(${MTLCONV_SOURCE} mtlconv)
else()
  find_package(mtlconv 0.1 REQUIRED)
endif()

foreach(name three_ops run_model)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE mtlconv::mtlconv)
endforeach()

enable_testing()
add_test(NAME three_ops COMMAND three_ops)
