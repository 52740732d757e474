# The kernel library links this layer too, and must load where no other library is installed.
# Windows has no kernels, and its linker refuses both forms of fmt in one program.
set(fmt $<IF:$<BOOL:${WIN32}>,fmt::fmt,fmt::fmt-header-only>)
add_library(onnxfit_program STATIC program.cpp text.cpp)
target_link_libraries(onnxfit_program PUBLIC onnxfit_options PRIVATE ${fmt} nlohmann_json::nlohmann_json)
