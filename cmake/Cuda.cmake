# The CUDA back end: each shader compiled by nvcc to a fat binary, and the driver.
set(MTLCONV_CUDA_ARCHITECTURES "" CACHE STRING
    "Compute capabilities to build for, such as 80;90. By default this machine's, else 80.")
if(NOT MTLCONV_CUDA)
  return()
endif()

execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                OUTPUT_VARIABLE reported ERROR_QUIET)
string(REPLACE "." "" reported "${reported}")
string(REGEX MATCHALL "([89][0-9]|1[0-9][0-9])\n" installed "${reported}")
string(REPLACE "\n" "" installed "${installed}")
list(REMOVE_DUPLICATES installed)

if(MTLCONV_CUDA STREQUAL "AUTO")
  if(NOT installed)
    return()
  endif()
  find_package(CUDAToolkit 12.8)
  if(NOT CUDAToolkit_FOUND)
    message(WARNING "There is an NVIDIA GPU but no CUDA toolkit 12.8 or later, so it goes unused")
    return()
  endif()
else()
  find_package(CUDAToolkit 12.8 REQUIRED)
endif()

set(architectures ${MTLCONV_CUDA_ARCHITECTURES})
if(NOT architectures)
  set(architectures ${installed})
endif()
if(NOT architectures)
  set(architectures 80)
endif()

list(SORT architectures COMPARE NATURAL)
string(REGEX MATCH "^[0-9]+" oldest "${architectures}")

# 128 is "loop is not reachable", after a return that a template argument decides.
set(flags -x cu -std=c++17 -O3 -fatbin -diag-suppress 128
    -I${PROJECT_SOURCE_DIR}/cpp/cuda/shader -I${PROJECT_SOURCE_DIR}/shaders)
if(MTLCONV_WERROR)
  list(APPEND flags -Werror all-warnings)
endif()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/cuda)
set(fat_binaries "")
foreach(shader IN LISTS MTLCONV_SHADERS)
  get_filename_component(family ${shader} NAME_WE)
  set(output ${PROJECT_BINARY_DIR}/cuda/${family}.fatbin)
  set(code "")
  foreach(architecture IN LISTS architectures)
    # A later GPU compiles the newest PTX that it can take, and takes no other GPU's dialect.
    string(REGEX MATCH "^[0-9]+" portable ${architecture})
    # Hopper's fastest matrix instructions are only in its dialect, which costs a second compilation.
    if(architecture STREQUAL "90" AND family MATCHES "^matrix")
      set(architecture 90a)
    endif()
    list(APPEND code -gencode arch=compute_${architecture},code=sm_${architecture}
                     -gencode arch=compute_${portable},code=compute_${portable})
  endforeach()
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} ${code} -Xfatbin -compress-all
            -DFAMILY_${family} ${shader} -o ${output} -MD -MF ${output}.d
    DEPENDS ${shader}
    DEPFILE ${output}.d
    COMMENT "Compiling ${family}.metal for CUDA"
    VERBATIM)
  list(APPEND fat_binaries ${output})
endforeach()
mtlconv_embed(mtlconv kCudaShaders ${fat_binaries})

list(JOIN architectures ", " listed)
target_sources(mtlconv PRIVATE cpp/cuda/driver.cpp)
target_compile_definitions(mtlconv PRIVATE MTLCONV_CUDA)
set_source_files_properties(cpp/cuda/driver.cpp PROPERTIES
  COMPILE_DEFINITIONS "MTLCONV_CUDA_ARCHITECTURES=\"${listed}\";MTLCONV_CUDA_OLDEST=${oldest}")
target_link_libraries(mtlconv PRIVATE CUDA::cudart_static)
list(APPEND MTLCONV_DEPENDENCIES "CUDAToolkit ${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}")
