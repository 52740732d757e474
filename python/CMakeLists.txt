option(ONNXFIT_PYTHON "Build the Python module even outside pip" OFF)
if(NOT SKBUILD AND NOT ONNXFIT_PYTHON)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS native.cpp)
target_link_libraries(_native PRIVATE onnxfit_api)
# The process may hold other copies of ONNX and protobuf.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION onnxfit COMPONENT programs)
