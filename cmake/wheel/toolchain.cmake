# conda-forge's GCC for the system that $ONNXFIT_HOST names, as in aarch64-conda-linux-gnu. See scripts/wheel.
set(host $ENV{ONNXFIT_HOST})
set(CMAKE_C_COMPILER ${host}-gcc)
set(CMAKE_CXX_COMPILER ${host}-g++)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${host})

if(host MATCHES mingw)
  set(CMAKE_SYSTEM_NAME Windows)
  set(CMAKE_RC_COMPILER ${host}-windres)
  # ONNX's operators have over 65,535 sections. GCC does not align the stack for AVX on Windows.
  set(CMAKE_CXX_FLAGS_INIT -Wa,-mbig-obj,-muse-unaligned-vector-move)
  set(link_flags -static)
else()
  set(CMAKE_SYSTEM_NAME Linux)
  # An old system has an old C++ library. The other specs would write the compiler's folder into each program.
  set(link_flags "-static-libstdc++ -specs=builtin.specs")
endif()
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT ${link_flags})
endforeach()
