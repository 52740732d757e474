# What pip puts in the wheel, and what `cmake --install` puts in a prefix.
if(SKBUILD)
  set(program_folder ${SKBUILD_SCRIPTS_DIR})
  set(library_folder onnxfit)
else()
  set(program_folder bin)
  set(library_folder lib)
endif()

install(TARGETS onnxfit DESTINATION ${program_folder} COMPONENT programs)
foreach(library onnxfit_kernels onnxfit_tensorrt)
  if(TARGET ${library})
    install(TARGETS ${library} DESTINATION ${library_folder} COMPONENT programs)
  endif()
endforeach()

# libonnxfit.so exports only what its header declares, so its users need none of our dependencies' headers.
add_library(onnxfit_shared SHARED src/api/onnxfit.cpp)
add_library(onnxfit::onnxfit ALIAS onnxfit_shared)
set_target_properties(onnxfit_shared PROPERTIES OUTPUT_NAME onnxfit EXPORT_NAME onnxfit)
target_link_libraries(onnxfit_shared PRIVATE onnxfit_api)
target_link_options(onnxfit_shared PRIVATE LINKER:--exclude-libs=ALL)
target_compile_features(onnxfit_shared PUBLIC cxx_std_17)
target_include_directories(onnxfit_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(onnxfitConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS onnxfit_shared EXPORT onnxfit LIBRARY DESTINATION lib COMPONENT development
        INCLUDES DESTINATION include)
install(DIRECTORY include/ DESTINATION include COMPONENT development)
install(EXPORT onnxfit NAMESPACE onnxfit:: FILE onnxfitConfig.cmake DESTINATION lib/cmake/onnxfit
        COMPONENT development)
install(FILES ${PROJECT_BINARY_DIR}/onnxfitConfigVersion.cmake DESTINATION lib/cmake/onnxfit COMPONENT development)
