# Settings for everything that the project compiles.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Most code walks a graph once, and compiles a quarter faster like this. Hot code asks for more, except in Dev.
set(CMAKE_CXX_FLAGS_RELEASE -O1)
set(CMAKE_CXX_FLAGS_DEV -O1)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The Python module shares its process with other copies of ONNX.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_link_options(LINKER:--gc-sections)

# A change to one file links every program again, and these take a fraction of the default linker's time.
include(CheckLinkerFlag)
foreach(linker lld gold)
  check_linker_flag(CXX -fuse-ld=${linker} ONNXFIT_HAS_${linker})
  if(ONNXFIT_HAS_${linker} AND NOT CMAKE_CROSSCOMPILING)
    add_link_options(-fuse-ld=${linker})
    break()
  endif()
endforeach()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let checkouts and build folders share results.
  # The depend mode spares a miss the preprocessor, and precompiled headers are cached only with this sloppiness.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1
                                  CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

# Link to this to compile onnxfit's own code.
add_library(onnxfit_options INTERFACE)
target_include_directories(onnxfit_options INTERFACE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_options(onnxfit_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                                                 $<$<BOOL:${ONNXFIT_WERROR}>:-Werror>)
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # Plans must not depend on the processor: a fused multiply-add would round their estimates differently.
  target_compile_options(onnxfit_options INTERFACE -ffp-contract=off -fsigned-char)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC would collect its garbage from 128 MiB on, which a precompiled header almost fills.
  target_compile_options(onnxfit_options INTERFACE --param=ggc-min-heapsize=1048576)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # Clang would refuse a precompiled header from ccache for the dates in it.
  target_compile_options(onnxfit_options INTERFACE "SHELL:-Xclang -fno-pch-timestamp")
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 warns wrongly inside std::string and std::optional.
  target_compile_options(onnxfit_options INTERFACE -Wno-restrict -Wno-maybe-uninitialized)
endif()
if(ONNXFIT_SANITIZE)
  target_compile_options(onnxfit_options INTERFACE -fsanitize=address,undefined -fno-sanitize-recover=all
                                                   -D_GLIBCXX_ASSERTIONS)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # Inline checks on every access add half to GCC's compile time. ASan still catches null pointers.
    target_compile_options(onnxfit_options INTERFACE --param=asan-instrumentation-with-call-threshold=0
                                                     -fno-sanitize=null,vptr,alignment)
  endif()
  target_link_options(onnxfit_options INTERFACE -fsanitize=address,undefined)
endif()
if(ONNXFIT_FUZZ)
  target_compile_options(onnxfit_options INTERFACE -fsanitize=fuzzer-no-link -gline-tables-only)
endif()
