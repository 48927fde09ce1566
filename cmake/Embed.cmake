# mtlconv_embed(<target> <table> <file>...) compiles files into a target, as
#   extern const mtlconv::gpu::EmbeddedFile mtlconv::gpu::<table>[];
# The files may be outputs of custom commands.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  function(mtlconv_embed target table)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/embedded/${table}.cpp)
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${CMAKE_COMMAND} -DTABLE=${table} -DOUTPUT=${output} "-DFILES=${ARGN}"
              -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      COMMENT "Embedding ${table}"
      VERBATIM)
    # In the target itself, all its other sources would wait for these files.
    add_library(${target}_${table} OBJECT ${output})
    target_include_directories(${target}_${table} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../cpp)
    target_compile_options(${target}_${table} PRIVATE -Wno-overlength-strings)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_${table}>)
  endfunction()
  return()
endif()

set(arrays "")
set(rows "")
foreach(path IN LISTS FILES)
  get_filename_component(name ${path} NAME_WE)
  file(READ ${path} hex HEX)
  file(SIZE ${path} size)
  # CMake's time goes by the match, so each takes eight bytes. Zeros complete the last.
  math(EXPR rest "7 - (${size} + 7) % 8")
  string(REPEAT 00 ${rest} zeros)
  string(REGEX REPLACE "(..)(..)(..)(..)(..)(..)(..)(..)"
         [[\\x\1\\x\2\\x\3\\x\4\\x\5\\x\6\\x\7\\x\8]] escaped "${hex}${zeros}")
  string(APPEND arrays "alignas(16) static const char ${name}_data[] = \"${escaped}\";\n")
  string(APPEND rows "    {\"${name}\", ${name}_data, ${size}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"gpu/embedded_file.h\"\nnamespace mtlconv::gpu {\n${arrays}"
     "extern const EmbeddedFile ${TABLE}[] = {\n${rows}    {nullptr, nullptr, 0}};\n}\n")
