# Most of a file's time goes to templates that its neighbours instantiate too. So a target is one unit, in which
# no two files may define the same name. The build type Dev compiles each file alone, for quick changes.
function(onnxfit_compile_as_one target)
  if(NOT CMAKE_BUILD_TYPE STREQUAL Dev)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()

# onnxfit_layer(NAME [ON layer...] [USES library...])
#
# Makes the static library onnxfit_NAME from the sources under src/NAME. A layer with more to say about its
# build says it in src/NAME/layer.cmake.
function(onnxfit_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 LAYER "" "" "ON;USES")
  list(TRANSFORM LAYER_ON PREPEND onnxfit_)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(onnxfit_${name} STATIC ${sources})
  target_link_libraries(onnxfit_${name} PUBLIC onnxfit_options fmt::fmt ${LAYER_ON} PRIVATE ${LAYER_USES})
  target_precompile_headers(onnxfit_${name} REUSE_FROM onnxfit_headers)
  onnxfit_compile_as_one(onnxfit_${name})
  include(${PROJECT_SOURCE_DIR}/src/${name}/layer.cmake OPTIONAL)
endfunction()
