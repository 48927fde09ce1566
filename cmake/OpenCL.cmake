# The OpenCL back end: each shader compiled by clang, as C++ for OpenCL, to SPIR-V, and the driver.
option(MTLCONV_OPENCL_PTX "Also compile the OpenCL shaders to PTX, for NVIDIA's driver" OFF)
# Apple's OpenCL takes no SPIR-V.
if(NOT MTLCONV_OPENCL OR (MTLCONV_OPENCL STREQUAL "AUTO" AND APPLE))
  return()
endif()

set(need REQUIRED)
if(MTLCONV_OPENCL STREQUAL "AUTO" AND NOT MTLCONV_OPENCL_PTX)
  set(need "")
endif()
# The translator reads only the bitcode of its own version of LLVM.
set(MTLCONV_OPENCL_LLVM 19 CACHE STRING "The version of clang and llvm-spirv for OpenCL's shaders")
find_program(MTLCONV_OPENCL_CLANG clang-${MTLCONV_OPENCL_LLVM} ${need})
find_program(MTLCONV_LLVM_SPIRV llvm-spirv-${MTLCONV_OPENCL_LLVM} ${need})
find_path(MTLCONV_OPENCL_HEADERS CL/cl_ext.h ${need})
if(NOT (MTLCONV_OPENCL_CLANG AND MTLCONV_LLVM_SPIRV AND MTLCONV_OPENCL_HEADERS))
  message(STATUS "No OpenCL back end: it needs clang-${MTLCONV_OPENCL_LLVM}, "
                 "llvm-spirv-${MTLCONV_OPENCL_LLVM} and the OpenCL headers")
  return()
endif()
if(MTLCONV_OPENCL_PTX)
  find_file(MTLCONV_LIBCLC nvptx64--nvidiacl.bc PATH_SUFFIXES clc ../lib/clc ../share/clc REQUIRED)
endif()

# Vectorisers make lengths that SPIR-V lacks.
set(compile ${MTLCONV_OPENCL_CLANG} -x clcpp -cl-std=clc++2021 -O2 -Wall -fno-vectorize -fno-slp-vectorize
    -Xclang -cl-ext=-all,+__opencl_c_generic_address_space
    -I${PROJECT_SOURCE_DIR}/cpp/opencl/shader -I${PROJECT_SOURCE_DIR}/shaders)
if(MTLCONV_WERROR)
  list(APPEND compile -Werror)
endif()

file(GLOB platform_headers CONFIGURE_DEPENDS cpp/opencl/shader/*)
set(rewrite ${CMAKE_CURRENT_LIST_DIR}/OpenCLRewrite.cmake)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/opencl)
set(spirv_files "")
set(ptx_files "")
foreach(shader IN LISTS MTLCONV_SHADERS)
  get_filename_component(family ${shader} NAME_WE)
  # OpenCL has no portable matrix tile, background copy or float16 arithmetic.
  if(family MATCHES "matrix|winograd|_ring$|_fast$")
    continue()
  endif()
  set(stem ${PROJECT_BINARY_DIR}/opencl/${family})
  add_custom_command(
    OUTPUT ${stem}.spv
    BYPRODUCTS ${stem}.ll ${stem}.bc
    COMMAND ${compile} --target=spir64 -S -emit-llvm -fdiscard-value-names ${shader} -o ${stem}.ll
    COMMAND ${CMAKE_COMMAND} -DFILE=${stem}.ll -P ${rewrite}
    COMMAND ${MTLCONV_OPENCL_CLANG} --target=spir64 -Xclang -disable-llvm-passes -c -emit-llvm
            ${stem}.ll -o ${stem}.bc
    COMMAND ${MTLCONV_LLVM_SPIRV} --spirv-max-version=1.0 ${stem}.bc -o ${stem}.spv
    DEPENDS ${shader} ${MTLCONV_SHADER_HEADERS} ${platform_headers} ${rewrite}
    COMMENT "Compiling ${family}.metal to SPIR-V"
    VERBATIM)
  list(APPEND spirv_files ${stem}.spv)
  if(MTLCONV_OPENCL_PTX)
    # For this target the copies' loops over their axes stay rolled, which only indexes parameters.
    set(quiet "")
    if(shader MATCHES "/copy/[^/]+$")
      set(quiet -Wno-pass-failed)
    endif()
    # libclc supplies the built-in functions. It spells the same target otherwise.
    add_custom_command(
      OUTPUT ${stem}.ptx
      COMMAND ${compile} --target=nvptx64-nvidia-nvcl -march=sm_60 --cuda-feature=+ptx70
              -Xclang -mlink-builtin-bitcode -Xclang ${MTLCONV_LIBCLC} -Wno-linker-warnings
              ${quiet} -S ${shader} -o ${stem}.ptx
      DEPENDS ${shader} ${MTLCONV_SHADER_HEADERS} ${platform_headers}
      COMMENT "Compiling ${family}.metal to PTX"
      VERBATIM)
    list(APPEND ptx_files ${stem}.ptx)
  endif()
endforeach()
add_custom_target(mtlconv_ptx DEPENDS ${ptx_files})
mtlconv_embed(mtlconv kOpenClSpirv ${spirv_files})
mtlconv_embed(mtlconv kOpenClPtx ${ptx_files})

mtlconv_add_unit(opencl cpp/opencl/*.cpp)
target_include_directories(mtlconv SYSTEM PRIVATE ${MTLCONV_OPENCL_HEADERS})
target_compile_definitions(mtlconv PRIVATE MTLCONV_OPENCL)
target_link_libraries(mtlconv PRIVATE ${CMAKE_DL_LIBS})
