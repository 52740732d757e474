# The kernel library links this layer too, and must load where no other library is installed.
add_library(onnxfit_program STATIC program.cpp text.cpp)
target_link_libraries(onnxfit_program PUBLIC onnxfit_options PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json)
