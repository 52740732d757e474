add_executable(kernel_tests sample.cpp reference.cpp conformance.cpp problem_test.cpp cpu_test.cpp ort_test.cpp
                            stream_test.cpp)
target_link_libraries(kernel_tests PRIVATE onnxfit_attention_cpu onnx GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})
onnxfit_compile_as_tests(kernel_tests)
set_source_files_properties(reference.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
# The tests load the libraries from beside themselves, so that the folder can be copied to a GPU host.
set_target_properties(kernel_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)
add_dependencies(kernel_tests onnxfit_kernels)

if(TARGET onnxfit_attention_cuda)
  target_sources(kernel_tests PRIVATE cuda_test.cpp)
  target_link_libraries(kernel_tests PRIVATE onnxfit_attention_cuda)
  add_executable(compile_programs compile_programs.cpp)
  target_link_libraries(compile_programs PRIVATE onnxfit_attention_cuda ${CMAKE_DL_LIBS})
  # So that NVRTC is found where the toolkit is not on the loader's path.
  set_target_properties(compile_programs PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
endif()
if(TARGET onnxfit_tensorrt)
  target_sources(kernel_tests PRIVATE tensorrt_test.cpp)
  target_include_directories(kernel_tests SYSTEM PRIVATE ${ONNXFIT_TENSORRT_INCLUDE_DIR})
  add_dependencies(kernel_tests onnxfit_tensorrt)
endif()

set_source_files_properties(ort_test.cpp PROPERTIES COMPILE_DEFINITIONS ONNXFIT_TEST_RUNTIME="${test_runtime}")

if(ONNXFIT_SANITIZE)
  # Instrumented arithmetic is over ten times slower, so only the tests that vary the addresses are run.
  set(selection TEST_FILTER "Problem.*:MappedCopy.Leaves*:Ort.*:Ort/*NoQueries*:Cpu/*Random*AVX2:Cpu/*Lengths*AVX2:Cpu/*Random*NEON"
                PROPERTIES ENVIRONMENT ONNXFIT_KERNEL_SAMPLES=8)
endif()
gtest_discover_tests(kernel_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 ${selection})
