include(${PROJECT_SOURCE_DIR}/cmake/OnnxRuntimeHeaders.cmake)
target_include_directories(onnxfit_runtime SYSTEM PRIVATE ${ONNXFIT_ORT_INCLUDE_DIR})
target_compile_definitions(onnxfit_runtime PRIVATE ORT_API_MANUAL_INIT)
