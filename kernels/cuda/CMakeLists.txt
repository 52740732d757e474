set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CUDA_FLAGS_DEV "")
# CMake learnt how to ask nvcc for C++20 in 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)

add_library(onnxfit_device_code STATIC ampere.cu copy.cu exact.cu hopper.cu narrow.cu)
set_target_properties(onnxfit_device_code PROPERTIES CUDA_ARCHITECTURES OFF CUDA_RUNTIME_LIBRARY None)
target_include_directories(onnxfit_device_code PRIVATE ..)
target_compile_options(onnxfit_device_code PRIVATE --expt-relaxed-constexpr)
# Machine code for sm_80 also runs on 8.6 and 8.9. Cards after Hopper compile the PTX when they first load it.
set_source_files_properties(ampere.cu copy.cu exact.cu narrow.cu PROPERTIES
                            COMPILE_OPTIONS "--gpu-architecture=compute_80;--gpu-code=sm_80,sm_90,compute_80")
set_source_files_properties(hopper.cu PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)

# The headers that generated code includes, as text.
set(embedded "")
foreach(header attention/problem.h attention/standard.h cuda/ampere.cuh cuda/exact.cuh cuda/fragments.cuh cuda/float16.cuh
               cuda/hopper.cuh cuda/hopper_instructions.cuh cuda/masks.cuh cuda/rows.cuh cuda/shapes.h cuda/softmax.cuh
               cuda/vectors.cuh program/functions.h)
  file(READ ../${header} text)
  string(APPEND embedded "{\"${header}\", R\"header(${text})header\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../${header})
endforeach()
file(CONFIGURE OUTPUT embedded_headers.inc CONTENT "@embedded@" @ONLY)

# The static runtime looks for the driver only when it is first called, so the result loads on any machine.
add_library(onnxfit_attention_cuda STATIC attention.cpp compiler.cpp product.cpp programs.cpp weight_stream.cpp
                                          ../generate/emitter.cpp ../generate/sources.cpp ../generate/variant.cpp)
target_include_directories(onnxfit_attention_cuda SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(onnxfit_attention_cuda PUBLIC onnxfit_attention onnxfit_device_code CUDA::cudart_static)
target_compile_definitions(onnxfit_attention_cuda PUBLIC ONNXFIT_CUDA)
