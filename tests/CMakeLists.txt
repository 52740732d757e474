# Each folder with *_test.cpp files becomes the program FOLDER_tests, linked to the layer of that name.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(onnxfit_test_support STATIC ${support_sources})
target_include_directories(onnxfit_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(onnxfit_test_support PUBLIC onnxfit_io GTest::gmock PRIVATE onnx)
onnxfit_compile_as_tests(onnxfit_test_support)
add_library(onnxfit_compiler ALIAS onnxfit_pipeline)

file(GLOB areas CONFIGURE_DEPENDS */*_test.cpp)
list(TRANSFORM areas REPLACE "^.*/([^/]+)/[^/]+$" "\\1")
list(REMOVE_DUPLICATES areas)
foreach(area ${areas})
  file(GLOB sources CONFIGURE_DEPENDS ${area}/*.cpp)
  add_executable(${area}_tests ${sources})
  target_link_libraries(${area}_tests PRIVATE onnxfit_${area} onnxfit_test_support GTest::gtest_main)
  onnxfit_compile_as_tests(${area}_tests)
  add_dependencies(unit_tests ${area}_tests)
  include(${area}/area.cmake OPTIONAL)
  gtest_discover_tests(${area}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES ENVIRONMENT ONNXFIT_ONNXRUNTIME=${test_runtime})
endforeach()

if(NOT ONNXFIT_SANITIZE)
  add_test(NAME Package.IsFoundAndUsedByAnotherProject
           COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DGENERATOR=${CMAKE_GENERATOR}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/package/find_package.cmake)
  # Never built: it gives clang-tidy the program's flags.
  add_library(package_consumer OBJECT EXCLUDE_FROM_ALL package/consumer/main.cpp)
  target_link_libraries(package_consumer PRIVATE onnxfit::onnxfit)
endif()

add_library(compatible_header OBJECT compatibility/header.cpp)
target_link_libraries(compatible_header PRIVATE onnxfit_options)
