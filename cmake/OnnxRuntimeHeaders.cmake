# Sets ONNXFIT_ORT_INCLUDE_DIR to a folder that holds onnxruntime_c_api.h.
#
# Nothing links against ONNX Runtime: its library is loaded at run time. The Python wheels carry no headers,
# so they come from conda-forge's package, which needs no conda to unpack. They are the same on every platform.
include_guard(GLOBAL)

set(ONNXFIT_ORT_INCLUDE_DIR "" CACHE PATH "Folder with the headers of ONNX Runtime 1.23 or later; empty to download them")
if(NOT ONNXFIT_ORT_INCLUDE_DIR)
  set(package onnxruntime-cpp-1.24.2-hc421db2_0_cpu)
  set(folder "${CMAKE_BINARY_DIR}/_deps/onnxruntime")
  message(STATUS "Downloading ONNX Runtime's headers; offline, pass -DONNXFIT_ORT_INCLUDE_DIR=DIR")
  file(DOWNLOAD "https://conda.anaconda.org/conda-forge/linux-64/${package}.conda" "${folder}.zip" TLS_VERIFY ON
       EXPECTED_HASH SHA256=b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c)
  file(ARCHIVE_EXTRACT INPUT "${folder}.zip" DESTINATION "${folder}")
  file(ARCHIVE_EXTRACT INPUT "${folder}/pkg-${package}.tar.zst" DESTINATION "${folder}" PATTERNS include)
  set_property(CACHE ONNXFIT_ORT_INCLUDE_DIR PROPERTY VALUE "${folder}/include/onnxruntime/core/session")
endif()
