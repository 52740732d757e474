# ONNX's own C++, from the sources that its Python package carries. Distributions' builds are too old.
if(NOT ONNX_SOURCE_DIR)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "from importlib.metadata import distribution as d; print(d('onnx').locate_file('onnx'), end='')"
    OUTPUT_VARIABLE ONNX_SOURCE_DIR ERROR_QUIET)
endif()
if(NOT EXISTS "${ONNX_SOURCE_DIR}/inliner/inliner.cc")
  message(FATAL_ERROR "ONNX's sources were not found. Install onnx==1.21.0 for ${Python_EXECUTABLE}, choose "
                      "another interpreter with -DPython_EXECUTABLE, or set -DONNX_SOURCE_DIR.")
endif()

# A copy, because pip's build environments vanish and their paths would defeat ccache.
set(root ${CMAKE_CURRENT_BINARY_DIR})
file(COPY ${ONNX_SOURCE_DIR}/ DESTINATION ${root}/onnx FILES_MATCHING PATTERN *.h PATTERN *.cc PATTERN *.proto
     REGEX "/(backend|test|reference)$" EXCLUDE)

foreach(proto onnx-ml onnx-data onnx-operators-ml)
  # The lite runtime has no global registry of messages to clash with another copy of ONNX.
  add_custom_command(
    OUTPUT onnx/${proto}.pb.cc onnx/${proto}.pb.h
    COMMAND protobuf::protoc -I ${root} --cpp_out=lite:${root} ${root}/onnx/${proto}.proto
    DEPENDS ${root}/onnx/${proto}.proto)
endforeach()

# The same flags in every build type, so that ccache compiles it once. Only the messages are on a hot path.
string(TOUPPER ${CMAKE_BUILD_TYPE} build_type)
set(CMAKE_CXX_FLAGS_${build_type} -DNDEBUG)
set(CMAKE_CXX_STANDARD 17)
set_source_files_properties(${root}/onnx/onnx-ml.pb.cc PROPERTIES COMPILE_OPTIONS -O1)

# Of the messages for operator sets, only the header is used.
add_library(onnx STATIC ${root}/onnx/onnx-ml.pb.cc ${root}/onnx/onnx-data.pb.cc ${root}/onnx/onnx-operators-ml.pb.h)

# Compiles the files that match the patterns as one, since most take less time than their headers do.
# UNITY_BUILD would name them by absolute paths, which defeat ccache.
function(add_unit name)
  foreach(pattern ${ARGN})
    file(GLOB matches RELATIVE ${root} ${root}/onnx/${pattern})
    list(APPEND files ${matches})
  endforeach()
  list(REMOVE_DUPLICATES files)
  list(JOIN files ">\n#include <" includes)
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "#include <${includes}>\n")
  target_sources(onnx PRIVATE ${root}/${name}.cc)
endfunction()

# Old and present versions of an operator have helpers of the same names.
add_unit(present_operators defs/*/defs.cc defs/*/utils.cc)
add_unit(old_operators defs/*/old.cc)
# The first file specialises templates that the others use.
add_unit(schemas defs/tensor_proto_util.cc checker.cc defs/*.cc shape_inference/*.cc)
add_unit(converters common/*.cc inliner/*.cc version_converter/*.cc)

target_include_directories(onnx SYSTEM PUBLIC ${root})
target_compile_definitions(onnx PUBLIC ONNX_ML ONNX_NAMESPACE=onnx ONNX_USE_LITE_PROTO __ONNX_NO_DOC_STRINGS)
target_compile_options(onnx PRIVATE -w -ffunction-sections -fdata-sections)
target_link_libraries(onnx PUBLIC protobuf::libprotobuf-lite)
