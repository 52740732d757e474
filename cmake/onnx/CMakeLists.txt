# ONNX's own C++, from the sources that its Python package carries. Distributions' builds are too old.
find_package(Protobuf REQUIRED)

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

set(generated)
foreach(proto onnx-ml onnx-data onnx-operators-ml)
  # The lite runtime has no global registry of messages to clash with another copy of ONNX.
  add_custom_command(
    OUTPUT onnx/${proto}.pb.cc onnx/${proto}.pb.h
    COMMAND protobuf::protoc -I ${root} --cpp_out=lite:${root} ${root}/onnx/${proto}.proto
    DEPENDS ${root}/onnx/${proto}.proto)
  list(APPEND generated ${root}/onnx/${proto}.pb.cc)
endforeach()

file(GLOB library ${root}/onnx/checker.cc ${root}/onnx/common/*.cc ${root}/onnx/defs/*.cc ${root}/onnx/inliner/*.cc
     ${root}/onnx/shape_inference/*.cc ${root}/onnx/version_converter/*.cc)
file(GLOB schemas ${root}/onnx/defs/*/*.cc)

# The same flags in every build type, so that ccache compiles it once. Only the messages are on a hot path.
string(TOUPPER ${CMAKE_BUILD_TYPE} build_type)
set(CMAKE_CXX_FLAGS_${build_type} -DNDEBUG)
set(CMAKE_CXX_STANDARD 17)
set_source_files_properties(${root}/onnx/onnx-ml.pb.cc PROPERTIES COMPILE_OPTIONS -O1)

add_library(onnx STATIC ${generated} ${library} ${schemas})
target_include_directories(onnx SYSTEM PUBLIC ${root})
target_compile_definitions(onnx PUBLIC ONNX_ML ONNX_NAMESPACE=onnx ONNX_USE_LITE_PROTO __ONNX_NO_DOC_STRINGS)
target_compile_options(onnx PRIVATE -w -ffunction-sections -fdata-sections)
target_link_libraries(onnx PUBLIC protobuf::libprotobuf-lite)
