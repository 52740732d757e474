# Precompiled headers, which other targets take with REUSE_FROM.
file(CONFIGURE OUTPUT empty.cc CONTENT "")

function(precompile name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
  target_link_libraries(${name} PRIVATE onnxfit_options)
  list(TRANSFORM ARGN REPLACE ".+" "<\\0>")
  target_precompile_headers(${name} PRIVATE ${ARGN})
endfunction()

# None of ours is here, so that a change to one rebuilds only its users.
set(standard algorithm array bit charconv cmath cstdint cstring deque filesystem functional limits map memory numeric
             optional ranges set span stdexcept string string_view unordered_map unordered_set utility variant vector)

precompile(onnxfit_headers ${standard} fmt/format.h fmt/ranges.h)
target_link_libraries(onnxfit_headers PRIVATE fmt::fmt)

# GCC 12 accepts a header that was precompiled at another level of optimisation, and then crashes.
precompile(onnxfit_hot_headers ${standard} fmt/format.h fmt/ranges.h)
target_link_libraries(onnxfit_hot_headers PRIVATE fmt::fmt)
target_compile_options(onnxfit_hot_headers PRIVATE -O2)

if(ONNXFIT_TESTS)
  # Without fmt, which the kernels use in its header-only form.
  precompile(onnxfit_test_headers ${standard} random gmock/gmock.h gtest/gtest.h)
  target_link_libraries(onnxfit_test_headers PRIVATE GTest::gmock)
  target_compile_options(onnxfit_test_headers PRIVATE -O0)
  set_target_properties(onnxfit_test_headers PROPERTIES POSITION_INDEPENDENT_CODE OFF)
endif()

function(onnxfit_compile_as_tests target)
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_precompile_headers(${target} REUSE_FROM onnxfit_test_headers)
  onnxfit_compile_as_one(${target})
endfunction()
