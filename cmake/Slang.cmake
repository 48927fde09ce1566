# The target mtlconv_slang, which is not built by default: each variant of the direct dense kernel,
# compiled by slangc to Vulkan SPIR-V, GLSL and WGSL. See docs/pointer-free.md.
find_program(MTLCONV_SLANGC slangc)
if(NOT MTLCONV_SLANGC)
  add_custom_target(mtlconv_slang
    COMMAND ${CMAKE_COMMAND} -E echo "This needs slangc: put it on the PATH, or set MTLCONV_SLANGC"
    COMMAND ${CMAKE_COMMAND} -E false)
  return()
endif()
set(MTLCONV_SLANG_GROUP_SIZE 64 CACHE STRING "Threads in a workgroup of the pointer-free kernels")

set(shaders ${PROJECT_SOURCE_DIR}/shaders)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shaders}/dense/dense_direct.h)
file(READ ${shaders}/dense/dense_direct.h all_variants)
string(REGEX MATCHALL "DIRECT_(RGB_)?VARIANTS\\(X\\)([^\n]*\\\\\n)*[^\n]*" listed "${all_variants}")
string(REGEX MATCHALL "X\\([a-z0-9_]+" variants "${listed}")
list(TRANSFORM variants REPLACE "X\\(" "")

file(GLOB platform_headers CONFIGURE_DEPENDS cpp/slang/shader/*)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/slang)
set(suffixes f32 f16)
set(storage_types float half)
set(outputs "")
foreach(variant IN LISTS variants)
  foreach(suffix storage IN ZIP_LISTS suffixes storage_types)
    set(stem ${PROJECT_BINARY_DIR}/slang/${variant}_${suffix})
    # Optimising is left to the driver. It would take spirv-opt, which not every slangc comes with.
    # Older validators refuse SPIR-V that names Slang as its source language.
    add_custom_command(
      OUTPUT ${stem}.spv ${stem}.glsl ${stem}.wgsl
      COMMAND ${CMAKE_COMMAND} -E env SLANG_USE_SPV_SOURCE_LANGUAGE_UNKNOWN=1
              ${MTLCONV_SLANGC} -lang slang -O0 -line-directive-mode none
              -I${PROJECT_SOURCE_DIR}/cpp/slang/shader -I${shaders} -DENTRY=${variant}_${suffix}
              -DSTORAGE=${storage} -DGROUP_SIZE=${MTLCONV_SLANG_GROUP_SIZE}
              ${shaders}/dense/dense_direct.metal -entry main
              -target glsl -o ${stem}.glsl -target wgsl -o ${stem}.wgsl
              -target spirv -profile spirv_1_3 -o ${stem}.spv
      DEPENDS ${shaders}/dense/dense_direct.metal ${MTLCONV_SHADER_HEADERS} ${platform_headers}
      COMMENT "Compiling ${variant}_${suffix} with Slang"
      VERBATIM)
    list(APPEND outputs ${stem}.spv)
  endforeach()
endforeach()
add_custom_target(mtlconv_slang DEPENDS ${outputs})
