set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)

# One translation unit and no link-time optimisation: most of the build's time is pybind11's headers.
file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
# A target of their own, so that they need not wait for the library's shaders.
add_library(_core_objects OBJECT ${bindings})
set_target_properties(_core_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(_core_objects PRIVATE pybind11::module)
target_include_directories(_core_objects PRIVATE ../cpp/include)
# -O2 takes half as long again, to save 0.05 us a call.
target_compile_options(_core_objects PRIVATE $<$<CONFIG:Release>:-O1>)
target_compile_definitions(_core_objects PRIVATE MTLCONV_VERSION="${PROJECT_VERSION}")

pybind11_add_module(_core MODULE NO_EXTRAS $<TARGET_OBJECTS:_core_objects>)
target_link_libraries(_core PRIVATE mtlconv::mtlconv)
set_target_properties(_core PROPERTIES
  INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/lib")

# The install prefix is the package's folder.
install(TARGETS _core LIBRARY DESTINATION .)
