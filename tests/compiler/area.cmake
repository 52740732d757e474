target_link_libraries(compiler_tests PRIVATE onnxfit_runtime onnx)

add_executable(cut_models compiler/node_tests/cut_models.cpp compiler/cut_cases.cpp compiler/forced_cut.cpp)
target_link_libraries(cut_models PRIVATE onnxfit_compiler onnxfit_test_support)
onnxfit_compile_as_tests(cut_models)
add_dependencies(unit_tests cut_models)
add_test(NAME Cuts.EveryNodeTestKeepsItsStoredResults
         COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/node_tests/cut_node_tests.py $<TARGET_FILE:cut_models>)
add_test(NAME OpaqueNodes.RulesMatchTheSchemasOfOnnxRuntime
         COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/node_tests/runtime_schemas.py $<TARGET_FILE:cut_models>)
