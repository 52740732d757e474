# Installs the library from the folder BUILD, then builds and runs a program that finds it.
set(scratch ${BUILD}/package-test)
file(REMOVE_RECURSE ${scratch})

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${scratch}/prefix --component development)
run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B ${scratch} -G ${GENERATOR}
    -DCMAKE_PREFIX_PATH=${scratch}/prefix)
run(${CMAKE_COMMAND} --build ${scratch})
run(${scratch}/consumer ${CMAKE_CURRENT_LIST_DIR}/../../examples/netvlad.onnx ${scratch}/netvlad.fit.onnx)
