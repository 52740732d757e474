# scripts/fuzz builds and runs these. Other builds only compile them, so that they keep up with the code.
function(onnxfit_fuzzer name layer)
  if(ONNXFIT_FUZZ)
    add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${name}_fuzzer.cpp)
  endif()
  target_link_libraries(${name}_fuzzer PRIVATE onnxfit_${layer})
endfunction()

onnxfit_fuzzer(model io)
onnxfit_fuzzer(profile profile)
onnxfit_fuzzer(log log)
