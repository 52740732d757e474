include(${PROJECT_SOURCE_DIR}/cmake/OnnxRuntimeHeaders.cmake)
set_source_files_properties(ir/float_bits.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${ONNXFIT_ORT_INCLUDE_DIR}")
