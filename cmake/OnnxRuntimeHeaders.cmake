# Sets ONNXFIT_ORT_INCLUDE_DIR to a folder that holds onnxruntime_c_api.h.
#
# Nothing links against ONNX Runtime: its library is loaded at run time. The Python wheels carry no headers,
# so they come from an installed package, else from conda-forge, else from the release on GitHub.
include_guard(GLOBAL)

set(onnxfit_ort_version 1.24.2)
set(onnxfit_ort_root "${CMAKE_BINARY_DIR}/_deps/onnxruntime")

macro(onnxfit_find_ort_headers)
  find_path(ONNXFIT_ORT_INCLUDE_DIR onnxruntime_ep_c_api.h
    HINTS "${onnxfit_ort_root}/include" "${onnxfit_ort_root}/onnxruntime-linux-x64-${onnxfit_ort_version}/include"
    PATH_SUFFIXES onnxruntime onnxruntime/core/session
    DOC "Folder with the headers of ONNX Runtime 1.23 or later")
endmacro()

onnxfit_find_ort_headers()
find_program(ONNXFIT_CONDA NAMES micromamba mamba conda)
if(NOT ONNXFIT_ORT_INCLUDE_DIR AND ONNXFIT_CONDA)
  message(STATUS "Fetching ONNX Runtime's headers from conda-forge")
  execute_process(COMMAND "${ONNXFIT_CONDA}" create --yes --quiet --no-deps --prefix "${onnxfit_ort_root}"
    --override-channels --channel conda-forge "onnxruntime-cpp=${onnxfit_ort_version}=*cpu" OUTPUT_QUIET)
  onnxfit_find_ort_headers()
endif()
if(NOT ONNXFIT_ORT_INCLUDE_DIR)
  message(STATUS "Fetching ONNX Runtime's headers from its release")
  set(release "https://github.com/microsoft/onnxruntime/releases/download/v${onnxfit_ort_version}")
  file(DOWNLOAD "${release}/onnxruntime-linux-x64-${onnxfit_ort_version}.tgz" "${onnxfit_ort_root}.tgz"
    TLS_VERIFY ON STATUS download)
  if(download MATCHES "^0;")
    file(ARCHIVE_EXTRACT INPUT "${onnxfit_ort_root}.tgz" DESTINATION "${onnxfit_ort_root}")
  endif()
  onnxfit_find_ort_headers()
endif()
if(NOT ONNXFIT_ORT_INCLUDE_DIR)
  message(FATAL_ERROR "ONNX Runtime's headers could not be fetched (${download}). "
    "Pass -DONNXFIT_ORT_INCLUDE_DIR=DIR, or install micromamba.")
endif()
