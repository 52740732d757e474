# The layers, lowest first. Each may include only those that it stands on.
set(json nlohmann_json::nlohmann_json)

onnxfit_layer(support)
onnxfit_layer(sym ON support)
onnxfit_layer(ir ON sym)
onnxfit_layer(profile ON support)
onnxfit_layer(target ON ir profile USES ${json})
onnxfit_layer(io ON ir USES onnx Threads::Threads)

onnxfit_layer(ops ON ir)
onnxfit_layer(analysis ON ops profile)
onnxfit_layer(rewrite ON analysis target)
onnxfit_layer(tile ON rewrite)
onnxfit_layer(driver ON tile)
onnxfit_layer(precision ON rewrite USES hwy::hwy onnx)

onnxfit_layer(log ON driver io)
onnxfit_layer(pipeline ON log precision)
onnxfit_layer(runtime ON io USES Threads::Threads ${CMAKE_DL_LIBS})
onnxfit_layer(report ON pipeline USES ${json})
onnxfit_layer(html ON report)
onnxfit_layer(verify ON report runtime USES ${json})
onnxfit_layer(api ON html verify)
onnxfit_layer(cli ON api USES CLI11::CLI11 ${json})

foreach(hot sym ir)
  target_compile_options(onnxfit_${hot} PRIVATE $<$<CONFIG:Release>:-O2>)
endforeach()

add_executable(onnxfit cli/main.cpp)
target_link_libraries(onnxfit PRIVATE onnxfit_cli CLI11::CLI11)
target_compile_definitions(onnxfit PRIVATE ONNXFIT_VERSION="${PROJECT_VERSION}")
set_target_properties(onnxfit PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
