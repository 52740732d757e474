# Each folder with *_test.cpp files becomes the program FOLDER_tests, linked to the layer of that name.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(onnxfit_test_support STATIC ${support_sources})
target_include_directories(onnxfit_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(onnxfit_test_support PUBLIC onnxfit_io GTest::gmock PRIVATE onnx)
add_library(onnxfit_compiler ALIAS onnxfit_driver)

file(GLOB areas CONFIGURE_DEPENDS */*_test.cpp)
list(TRANSFORM areas REPLACE "^.*/([^/]+)/[^/]+$" "\\1")
list(REMOVE_DUPLICATES areas)
foreach(area ${areas})
  file(GLOB sources CONFIGURE_DEPENDS ${area}/*.cpp)
  add_executable(${area}_tests ${sources})
  target_link_libraries(${area}_tests PRIVATE onnxfit_${area} onnxfit_test_support GTest::gtest_main)
  target_compile_options(${area}_tests PRIVATE -O0)
  include(${area}/area.cmake OPTIONAL)
  gtest_discover_tests(${area}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
