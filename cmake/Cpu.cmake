# The CPU back end. cpp/cpu/simd is compiled once for each instruction set, and the rest once.
function(mtlconv_cpu_objects name)
  set(cpp ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../cpp)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE ${cpp} ${cpp}/include)
  # The loops that matter are unrolled by hand, so -O3 would only take longer.
  target_compile_options(${name} PRIVATE "$<$<CONFIG:Release>:-O2;-ftree-vectorize>")
endfunction()

function(mtlconv_add_isa name)
  mtlconv_cpu_objects(mtlconv_${name} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../cpp/cpu/simd/isa.cpp)
  target_compile_definitions(mtlconv_${name} PRIVATE MTLCONV_ISA=${name})
  # On Arm, gcc's first scheduling pass makes the largest tiles spill their sums.
  target_compile_options(mtlconv_${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  target_sources(mtlconv PRIVATE $<TARGET_OBJECTS:mtlconv_${name}>)
endfunction()

# On a Mac one command may compile for both processors, so there the flags are for the x86 slice,
# if there is one, and any other slice is left empty.
function(mtlconv_add_x86_isa name)
  if(APPLE AND CMAKE_CXX_COMPILER_ID MATCHES Clang)
    list(TRANSFORM ARGN PREPEND "SHELL:-Xarch_x86_64 ")
    list(APPEND ARGN -Wno-unused-command-line-argument)
  elseif(NOT MTLCONV_X86_64)
    return()
  endif()
  mtlconv_add_isa(${name})
  target_compile_definitions(mtlconv_${name} PRIVATE MTLCONV_X86_ONLY)
  target_compile_options(mtlconv_${name} PRIVATE ${ARGN})
endfunction()

# One translation unit, since the standard headers take as long as the code.
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/../cpp/cpu/*.cpp)
list(FILTER cpu_sources EXCLUDE REGEX /simd/isa.cpp$)
mtlconv_cpu_objects(mtlconv_cpu ${cpu_sources})
set_target_properties(mtlconv_cpu PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_sources(mtlconv PRIVATE $<TARGET_OBJECTS:mtlconv_cpu>)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" MTLCONV_X86_64)
mtlconv_add_isa(baseline)
mtlconv_add_x86_isa(avx2 -mavx2 -mfma -mf16c)
mtlconv_add_x86_isa(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c)
