# Builds the whole project for Linux with its macOS branch on, against the stand-in frameworks.
# run.py configures this folder with the stand-in xcrun on the PATH.
cmake_minimum_required(VERSION 3.26)
project(metal_standin LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

file(GLOB objc_sources CONFIGURE_DEPENDS framework/*.mm)
file(GLOB plain_sources CONFIGURE_DEPENDS framework/*.cpp)
add_library(Metal SHARED ${objc_sources} ${plain_sources})
target_include_directories(Metal PUBLIC framework/include framework/linux)
target_compile_options(Metal PRIVATE -Wall -Wextra -Werror)
target_compile_definitions(Metal PRIVATE STANDIN_XCRUN_PATH="${PROJECT_SOURCE_DIR}/toolchain/xcrun")
set_source_files_properties(${objc_sources} PROPERTIES COMPILE_OPTIONS -fobjc-arc)
set_source_files_properties(framework/executor.cpp PROPERTIES COMPILE_OPTIONS "-O2;-march=x86-64-v3")

# What a Mac's compiler does by itself, and the sanitizer, for every .mm file of `target`.
function(compile_as_on_macos target)
  get_target_property(sources ${target} SOURCES)
  get_target_property(folder ${target} SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX "\\.mm$")
  list(TRANSFORM sources PREPEND ${folder}/ REGEX "^[^/]")
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS
               -fobjc-runtime=gnustep-2.0 -fblocks -Xclang -fobjc-dispatch-method=legacy
               -fsanitize=address -gline-tables-only)
endfunction()

compile_as_on_macos(Metal)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-x86_64.so
                OUTPUT_VARIABLE sanitizer OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET sanitizer PARENT_PATH sanitizer_folder)
target_link_options(Metal PUBLIC -fsanitize=address -shared-libsan LINKER:-rpath,${sanitizer_folder})

# Imported, as a system library is, so that the installed package need not name it.
add_library(frameworks INTERFACE IMPORTED)
target_link_libraries(frameworks INTERFACE Metal)
# These take the place of "-framework NAME".
foreach(framework Metal Foundation CoreFoundation CoreGraphics IOKit)
  set(MTLCONV_${framework}_FRAMEWORK frameworks)
endforeach()
set(MTLCONV_METAL ON)
set(MTLCONV_PYTHON ON)
set(MTLCONV_WERROR ON)
set(MTLCONV_CUDA OFF)
set(MTLCONV_OPENCL OFF)
add_subdirectory(../.. mtlconv)
compile_as_on_macos(mtlconv)
# Optimising these would take longer than the little that they run here.
foreach(target mtlconv_baseline mtlconv_avx2 mtlconv_avx512 mtlconv_models _core)
  target_compile_options(${target} PRIVATE -O0)
endforeach()

# These reach behind the public interface.
set_target_properties(mtlconv mtlconv_cpu mtlconv_models PROPERTIES CXX_VISIBILITY_PRESET default)
file(GLOB internal CONFIGURE_DEPENDS ../ops/*.cpp ../../tools/*.cpp)
foreach(source IN LISTS internal)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE .. ../../cpp)
  target_link_libraries(${name} PRIVATE mtlconv::mtlconv Metal)
endforeach()

add_executable(probe probe.mm)
add_executable(interop interop.mm)
add_executable(leave leave.mm)
target_link_libraries(interop PRIVATE mtlconv::mtlconv)
target_link_libraries(leave PRIVATE mtlconv::mtlconv)
add_subdirectory(../../examples/metal example)
foreach(program probe interop leave encode_layers)
  target_compile_options(${program} PRIVATE -fobjc-arc -Wall -Wextra -Werror)
  target_link_libraries(${program} PRIVATE Metal)
  compile_as_on_macos(${program})
endforeach()
