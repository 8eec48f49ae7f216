# Runs PROGRAM, which must succeed and, if the file OUTPUT exists, print what that holds.
cmake_minimum_required(VERSION 3.22)
execute_process(COMMAND ${PROGRAM} OUTPUT_VARIABLE printed ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)
if(NOT EXISTS ${OUTPUT})
  return()
endif()

file(READ ${OUTPUT} shown)
foreach(text printed shown)
  # A loss's later digits vary with the processor and the number of threads.
  string(REGEX REPLACE "([0-9]\\.[0-9])[0-9]+" "\\1" rough_${text} "${${text}}")
endforeach()
if(NOT rough_printed STREQUAL rough_shown)
  message(FATAL_ERROR "The page shows another output:\n${shown}")
endif()
