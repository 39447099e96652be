# Usage: cmake -DCOMMAND_FILE=path -DOPTIONS=list -DMESSAGE=text -P ExpectOneError.cmake
# Passes if the compiler reports exactly one error, and that error holds MESSAGE.
file(READ "${COMMAND_FILE}" compile)
string(REPLACE "SHELL:" "" compile "${compile}")
set(ENV{LC_ALL} C)
execute_process(COMMAND ${compile} ${OPTIONS} OUTPUT_VARIABLE output ERROR_VARIABLE output)
string(REPLACE ";" "," output "${output}")
string(REGEX MATCHALL "error: [^\n]*" errors "${output}")
list(LENGTH errors count)
string(FIND "${errors}" "${MESSAGE}" found)
if(NOT count EQUAL 1 OR found EQUAL -1)
  message(FATAL_ERROR "Expected one error, with '${MESSAGE}', but got ${count}:\n${output}")
endif()
