# The installed tree, in which every path is relative, and its archive and .deb. docs/install.md shows the layout.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tenon)

install(TARGETS tenon tenon_onnx tenon_text tenon_plugin_headers EXPORT tenon-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
add_custom_target(tenon_product COMMENT "Built all that is installed")
add_dependencies(tenon_product tenon_onnx tenon_text tenon_plugins)
install(DIRECTORY api/include/ core/include/ TYPE INCLUDE)
install(FILES CHANGELOG.md CONTRIBUTING.md LICENSE README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN build EXCLUDE)
install(CODE "set(tenon_manual_source [[${PROJECT_SOURCE_DIR}]])
              set(tenon_doc_folder [[${CMAKE_INSTALL_DOCDIR}]])
              set(tenon_include_folder [[${CMAKE_INSTALL_INCLUDEDIR}]])
              include([[${CMAKE_CURRENT_LIST_DIR}/RelinkManual.cmake]])")
# Their code is compiled in, and their licences ask for the notice.
foreach(library kissfft protozero xbyak)
  install(FILES /usr/share/doc/lib${library}-dev/copyright DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses/${library} OPTIONAL)
endforeach()

# Files are linked with their final search paths. CMake would otherwise make room for those with an empty entry, which
# means the working directory.
if(TARGET tenon_command)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(tenon_command PROPERTIES EXPORT_NAME command BUILD_WITH_INSTALL_RPATH ON
                                                 INSTALL_RPATH "$ORIGIN/${bin_to_lib};$ORIGIN/../lib")
  install(TARGETS tenon_command EXPORT tenon-targets)
  add_dependencies(tenon_product tenon_command)
endif()

# Plugins lie beside the library, and remember where the machine keeps CUDA and MPI.
set_target_properties(${TENON_PLUGINS} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
set(other_plugins ${TENON_PLUGINS})
list(REMOVE_ITEM other_plugins tenon_cpu_onednn)
install(TARGETS ${other_plugins} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

# What cpu_onednn needs and the system lacks is carried, in a folder where it hides no other program's libraries.
if(TARGET tenon_cpu_onednn)
  set_target_properties(tenon_cpu_onednn PROPERTIES INSTALL_RPATH $ORIGIN/tenon)
  install(TARGETS tenon_cpu_onednn RUNTIME_DEPENDENCY_SET carried LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  # OpenCL, which Debian's oneDNN links, is the system's even where CUDA's folder comes first.
  install(RUNTIME_DEPENDENCY_SET carried PRE_EXCLUDE_REGEXES "^libOpenCL" POST_EXCLUDE_REGEXES "^(/usr)?/lib(64)?/"
          LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/tenon)
  get_filename_component(onednn_folder ${TENON_DNNL_LIBRARY} DIRECTORY)
  cmake_path(IS_PREFIX CMAKE_SOURCE_DIR ${onednn_folder} is_in_source_tree)
  if(is_in_source_tree) # which CMake leaves out of an installed search path
    file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
    file(CREATE_LINK ${onednn_folder} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tenon SYMBOLIC)
  endif()
  install(DIRECTORY ${onednn_folder}/../licenses TYPE DOC OPTIONAL) # where scripts/setup puts them
endif()

install(EXPORT tenon-targets NAMESPACE tenon:: DESTINATION ${package_folder})
write_basic_package_version_file(tenon-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/tenon-config.cmake ${PROJECT_BINARY_DIR}/tenon-config-version.cmake cmake/AddPlugin.cmake
              cmake/plugin_exports.map DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix ${pkgconfig_to_prefix})
file(RELATIVE_PATH relative_include_folder ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(name tenon tenon-plugin)
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_PACKAGE_FILE_NAME tenon-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The Tenon authors" CACHE STRING "The maintainer that the .deb names")
  set(CPACK_PACKAGE_DESCRIPTION "The library, its headers and plugins, the tenon command and the manual.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  file(WRITE ${PROJECT_BINARY_DIR}/debian/triggers "activate-noawait ldconfig\n")
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/debian/triggers)
  set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/DebianDepends.cmake)
  set(CPACK_TENON_LIBDIR ${CMAKE_INSTALL_LIBDIR})
  get_property(CPACK_TENON_LOADED_ON_DEMAND GLOBAL PROPERTY TENON_LOADED_ON_DEMAND)
  include(CPack)
endif()
