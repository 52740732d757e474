# The kernels, and the libraries through which ONNX Runtime and TensorRT call them.
include(CheckLanguage)
include(${PROJECT_SOURCE_DIR}/cmake/OnnxRuntimeHeaders.cmake)

option(ONNXFIT_CUDA "Build the CUDA kernels if nvcc 12.8 or later is found" ON)
set(ONNXFIT_TENSORRT_INCLUDE_DIR "" CACHE PATH "Folder with NvInferRuntime.h; set it to build the TensorRT plugin")

add_library(onnxfit_attention STATIC attention/node.cpp program/call.cpp stream/mapped_copy.cpp)
target_include_directories(onnxfit_attention PUBLIC .)
target_include_directories(onnxfit_attention SYSTEM PUBLIC ${ONNXFIT_ORT_INCLUDE_DIR})
target_link_libraries(onnxfit_attention PUBLIC onnxfit_program fmt::fmt-header-only)

add_library(onnxfit_attention_cpu STATIC cpu/attention.cpp cpu/computed_mask.cpp cpu/interpreter.cpp cpu/programs.cpp)
target_link_libraries(onnxfit_attention_cpu PUBLIC onnxfit_attention hwy::hwy)
# The kernel keeps vectors in arrays, which rules out instruction sets whose vectors have no fixed size.
# SSSE3 is too rare to be worth its compile time.
target_compile_definitions(onnxfit_attention_cpu
                           PUBLIC "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV|HWY_SSSE3)")
target_compile_options(onnxfit_attention_cpu PRIVATE $<IF:$<BOOL:${ONNXFIT_SANITIZE}>,-O1,-O3>)

if(ONNXFIT_CUDA)
  check_language(CUDA)
endif()
if(ONNXFIT_CUDA AND CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit 12.8)
endif()
if(ONNXFIT_CUDA AND CUDAToolkit_FOUND)
  enable_language(CUDA)
  add_subdirectory(cuda)
else()
  message(STATUS "The attention kernels are built for the CPU only")
endif()

# A library that a runtime loads. It hides what it links, so that its copy of CUDA's runtime cannot
# clash with the host's.
function(onnxfit_loadable name sources)
  add_library(${name} MODULE ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--exclude-libs=ALL)
endfunction()

onnxfit_loadable(onnxfit_kernels "ort/attention.cpp;ort/fused.cpp;ort/library.cpp;ort/runtime.cpp;ort/streamed.cpp"
                 onnxfit_attention_cpu $<TARGET_NAME_IF_EXISTS:onnxfit_attention_cuda>)

if(ONNXFIT_TENSORRT_INCLUDE_DIR)
  if(NOT TARGET onnxfit_attention_cuda)
    message(FATAL_ERROR "The TensorRT plugin needs the CUDA kernels. Put nvcc 12.8 or later on PATH.")
  endif()
  onnxfit_loadable(onnxfit_tensorrt tensorrt/plugin.cpp onnxfit_attention_cuda)
  target_include_directories(onnxfit_tensorrt SYSTEM PRIVATE ${ONNXFIT_TENSORRT_INCLUDE_DIR})
endif()

if(ONNXFIT_TESTS)
  add_subdirectory(tests)
  if(TARGET onnxfit_attention_cuda)
    onnxfit_loadable(onnxfit_kernel_benchmark benchmark/entry.cpp onnxfit_attention_cuda)
  endif()
endif()
