# CPack runs this on the staged tree, to fill in what the .deb depends on. Its own search would demand every plugin's
# libraries, and fail where the CUDA toolkit has no driver beside it.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()

set(tree ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})
set(lib ${tree}/${CPACK_TENON_LIBDIR})
file(GLOB required ${tree}/bin/* ${lib}/libtenon.so ${lib}/libtenon-*.so ${lib}/libtenon_cpu_onednn.so ${lib}/tenon/*)
file(GLOB optional ${lib}/libtenon_cpu_mpi.so)

# dpkg-shlibdeps insists on a source package's folder.
set(source ${CPACK_TOPLEVEL_DIRECTORY}/source)
file(WRITE ${source}/debian/control "")
execute_process(COMMAND dpkg-shlibdeps -O --warnings=0 --ignore-missing-info -xtenon -l${lib} -l${lib}/tenon
                        -dDepends ${required} -dSuggests ${optional}
                WORKING_DIRECTORY ${source} OUTPUT_VARIABLE found ERROR_VARIABLE remarks RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "dpkg-shlibdeps failed (${status}): ${remarks}")
endif()
foreach(field Depends Suggests)
  if(found MATCHES "shlibs:${field}=([^\n]+)")
    string(TOUPPER CPACK_DEBIAN_PACKAGE_${field} variable)
    set(${variable} "${CMAKE_MATCH_1}")
  endif()
endforeach()

# Each line is "package:architecture: file".
execute_process(COMMAND dpkg-query --search ${CPACK_TENON_LOADED_ON_DEMAND} OUTPUT_VARIABLE owners
                OUTPUT_STRIP_TRAILING_WHITESPACE)
string(REGEX REPLACE ":[^\n]*" "" owners "${owners}")
string(REPLACE "\n" ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS "${owners}")
