# Built with -DMTLCONV_TESTS=ON. `make test-cpp` runs these under the sanitizers.

# Some tests reach behind the public interface. examples/cpp shows that it is exported.
set_target_properties(mtlconv mtlconv_cpu PROPERTIES CXX_VISIBILITY_PRESET default)

function(mtlconv_add_test source)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE . .. ../cpp)
  target_link_libraries(${name} PRIVATE mtlconv::mtlconv Threads::Threads)
  add_test(NAME ${name} COMMAND ${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT
    "ASAN_OPTIONS=allocator_may_return_null=1;TSAN_OPTIONS=allocator_may_return_null=1")
endfunction()

mtlconv_add_test(api/test_interface.cpp)
mtlconv_add_test(api/test_arguments.cpp)
mtlconv_add_test(api/test_threads.cpp)
mtlconv_add_test(gpu/test_planner.cpp)
mtlconv_add_test(gpu/test_queue.cpp)
mtlconv_add_test(runtime/test_tuner.cpp)
mtlconv_add_test(cpu/test_kernels.cpp 200)
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  mtlconv_add_test(cpu/test_runtime.cpp --no-fork)
else()
  mtlconv_add_test(cpu/test_runtime.cpp)
endif()
