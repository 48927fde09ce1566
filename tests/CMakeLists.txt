# Built with -DMTLCONV_TESTS=ON. `make test-cpp` runs these under the sanitizers.

# Some tests reach behind the public interface. examples/cpp shows that it is exported.
set_target_properties(mtlconv mtlconv_cpu mtlconv_models PROPERTIES CXX_VISIBILITY_PRESET default)

function(mtlconv_add_test source)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE . .. ../cpp ../shaders)
  target_link_libraries(${name} PRIVATE mtlconv::mtlconv Threads::Threads)
  add_test(NAME ${name} COMMAND ${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT
    "ASAN_OPTIONS=allocator_may_return_null=1;TSAN_OPTIONS=allocator_may_return_null=1")
endfunction()

file(GLOB sources CONFIGURE_DEPENDS api/*.cpp gpu/*.cpp graph/*.cpp ops/*.cpp runtime/*.cpp tools/*.cpp)
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  # cpu/ runs the same kernels on several threads, and the rest of these start none.
  list(FILTER sources EXCLUDE REGEX "/tests/(graph|ops|tools)/[^/]+$")
endif()
foreach(source IN LISTS sources)
  mtlconv_add_test(${source})
endforeach()
target_compile_definitions(test_model PRIVATE MTLCONV_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
mtlconv_add_test(cpu/test_kernels.cpp 200)
mtlconv_add_test(cpu/test_blocks.cpp 100)
mtlconv_add_test(cpu/test_walks.cpp 60)
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  mtlconv_add_test(cpu/test_runtime.cpp --no-fork)
else()
  mtlconv_add_test(cpu/test_runtime.cpp)
endif()

# tools/fit_costs.py runs this.
add_executable(fit_costs ../tools/fit_costs.cpp)
target_include_directories(fit_costs PRIVATE ../cpp)
target_link_libraries(fit_costs PRIVATE mtlconv::mtlconv)
