# Fails unless GUIDE gives the true number of lines of the plugin in FOLDER.
file(GLOB sources ${FOLDER}/*.cpp ${FOLDER}/*.hpp ${FOLDER}/kernels/*.cl)
execute_process(COMMAND ${CMAKE_COMMAND} -E cat ${sources} OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[^\n]" "" line_ends "${text}")
string(LENGTH "${line_ends}" count)

file(READ ${GUIDE} guide)
if(NOT guide MATCHES " ${count} lines")
  message(FATAL_ERROR "${GUIDE} should say that the plugin has ${count} lines")
endif()
