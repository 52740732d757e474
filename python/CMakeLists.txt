option(ONNXFIT_PYTHON "Build the Python module even outside pip" OFF)
if(NOT SKBUILD AND NOT ONNXFIT_PYTHON)
  return()
endif()

if(ONNXFIT_TARGET_PYTHON)
  include(${PROJECT_SOURCE_DIR}/cmake/wheel/python.cmake)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS STABLE_ABI native.cpp)
if(ONNXFIT_TARGET_PYTHON)
  set_target_properties(_native PROPERTIES SUFFIX ${module_suffix})
endif()
target_link_libraries(_native PRIVATE onnxfit_api)
# The process may hold other copies of ONNX and protobuf.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION onnxfit COMPONENT programs)
install(FILES _onnxfit_libraries.py DESTINATION . COMPONENT programs)
