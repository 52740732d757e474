cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

find_package(onnxfit 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE onnxfit::onnxfit)
