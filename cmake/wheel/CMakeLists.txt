# The libraries, compiled from Debian's source packages in ONNXFIT_SOURCES for a system that has none of them.
enable_language(C)
set(CMAKE_POLICY_DEFAULT_CMP0063 NEW)  # so that they hide their symbols
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)  # and take the options below
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG -w")

# Sets the variable `package` to its folder, and puts its licence in the wheel.
function(locate package)
  file(GLOB folder ${ONNXFIT_SOURCES}/${package}-*/debian)
  install(FILES ${folder}/copyright DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME ${package} COMPONENT programs)
  cmake_path(GET folder PARENT_PATH folder)
  set(${package} ${folder} PARENT_SCOPE)
endfunction()

foreach(package nanobind onnx)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "from importlib.metadata import distribution as d; print(d('${package}').read_text('licenses/LICENSE'))"
    OUTPUT_FILE ${CMAKE_CURRENT_BINARY_DIR}/${package} COMMAND_ERROR_IS_FATAL ANY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${package} DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT programs)
endforeach()

foreach(off HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_TESTS protobuf_BUILD_PROTOC_BINARIES
            protobuf_BUILD_TESTS protobuf_INSTALL protobuf_WITH_ZLIB)
  set(${off} OFF CACHE BOOL "")
endforeach()
foreach(package cli11 fmtlib highway nlohmann-json3 protobuf)
  locate(${package})
  add_subdirectory(${${package}} ${package} EXCLUDE_FROM_ALL SYSTEM)
endforeach()
add_library(hwy::hwy ALIAS hwy)

find_program(PROTOC protoc REQUIRED)
add_executable(protobuf::protoc IMPORTED GLOBAL)
set_target_properties(protobuf::protoc PROPERTIES IMPORTED_LOCATION ${PROTOC})

# zlib's own build leaves minizip out.
locate(zlib)
set(sources adler32 crc32 inffast inflate inftrees zutil contrib/minizip/ioapi contrib/minizip/unzip)
list(TRANSFORM sources REPLACE .+ ${zlib}/\\0.c)
add_library(minizip STATIC ${sources})
target_include_directories(minizip SYSTEM PUBLIC ${zlib} ${zlib}/contrib)
