# The shared library compiles it again, to export its names.
set_source_files_properties(api/onnxfit.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
