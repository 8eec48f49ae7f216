# Builds and runs the manual's C++ against an installed Tenon, and checks its links there and in the checkout.
#
# A `cpp` block is one of these:
# - A program, if it has `int main`. Those of one page run in order, and must succeed. An `output` block is what the
#   program before it must print, with numbers compared up to their first decimal.
# - A header that the page's programs may include, if it starts with `// NAME.hpp`.
# - A file of the plugin that ../kit builds from its guide, if it starts with `// mine/`.
# - A quotation, if the line before it is `<!-- quoted from PATH -->`. That file must hold it.
# - Otherwise an excerpt, which a source of this folder must include as "PAGE/HEADING.inc", with the variables that it
#   needs. The second one under a heading is "PAGE/HEADING-2.inc".
#
# All run in one folder, where make_inputs.cpp has put tiny models in place of those that a reader would download.
cmake_minimum_required(VERSION 3.22)
project(tenon_docs LANGUAGES CXX)

find_package(tenon 1 REQUIRED)
find_package(GTest REQUIRED)
enable_testing()
include(pages.cmake)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
set(work ${CMAKE_CURRENT_BINARY_DIR}/work)
file(MAKE_DIRECTORY ${work})

# The programs wait on the library, so they are compiled for build speed.
add_compile_options(-O0)

# Writes the file only if it changes, so that editing a page rebuilds no more than it must.
function(write_block path text)
  file(WRITE ${path}.new "${text}")
  file(COPY_FILE ${path}.new ${path} ONLY_IF_DIFFERENT)
  file(REMOVE ${path}.new)
endfunction()

# add_run(NAME EARLIER COMMAND...) adds a test that runs after the test EARLIER.
function(add_run name earlier)
  add_test(NAME ${name} WORKING_DIRECTORY ${work} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT TENON_BACKEND=cpu RESOURCE_LOCK work FIXTURES_SETUP ${name}
                                          FIXTURES_REQUIRED "${earlier}")
endfunction()

function(add_program name folder earlier)
  add_executable(${name} ${folder}/${name}.cpp)
  target_link_libraries(${name} PRIVATE tenon::tenon)
  file(REMOVE ${folder}/${name}.output)
  add_run(${name} ${earlier} ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${name}> -DOUTPUT=${folder}/${name}.output
          -P ${CMAKE_CURRENT_SOURCE_DIR}/run_program.cmake)
endfunction()

# Fails with COMPLAINT unless one of the files that follow holds TEXT, however it is indented.
function(require_text text complaint)
  string(REGEX REPLACE "[ \n]+" " " text "${text}")
  foreach(path IN LISTS ARGN)
    file(READ ${path} content)
    string(REGEX REPLACE "[ \n]+" " " content "${content}")
    string(FIND "${content}" "${text}" position)
    if(NOT position EQUAL -1)
      return()
    endif()
  endforeach()
  message(SEND_ERROR "${complaint}")
endfunction()

function(add_blocks page)
  cmake_path(GET page STEM stem)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/pages/${stem})
  file(READ ${page} rest)
  string(PREPEND rest "\n")
  set(programs 0)
  set(latest_run make_inputs)
  while(TRUE)
    take_block(rest before language code)
    if(NOT DEFINED code)
      break()
    endif()
    anchors_of("${before}" anchors)
    if(anchors)
      list(GET anchors -1 heading)
      set(excerpts 0)
    endif()

    if(language STREQUAL "output")
      if(programs EQUAL 0)
        message(FATAL_ERROR "${page}: an output block follows no program")
      endif()
      write_block(${folder}/${latest_run}.output "${code}")
    elseif(NOT language STREQUAL "cpp" OR (stem STREQUAL "guide" AND code MATCHES "^// mine/"))
      continue()
    elseif(code MATCHES "^// ([a-z_]+\\.hpp)")
      write_block(${folder}/${CMAKE_MATCH_1} "${code}")
    elseif(code MATCHES "int main *\\(")
      math(EXPR programs "${programs} + 1")
      write_block(${folder}/${stem}_${programs}.cpp "${code}")
      add_program(${stem}_${programs} ${folder} ${latest_run})
      set(latest_run ${stem}_${programs})
    elseif(before MATCHES "<!-- quoted from ([^ ]+) -->$")
      require_text("${code}" "${page} quotes what ${CMAKE_MATCH_1} does not hold" ${root}${CMAKE_MATCH_1})
    else()
      math(EXPR excerpts "${excerpts} + 1")
      string(REGEX REPLACE "-1$" "" name "${heading}-${excerpts}")
      write_block(${folder}/${name}.inc "${code}")
      set(line "#include \"${stem}/${name}.inc\"")
      require_text("${line}" "No test runs an excerpt of ${page}. One needs the line ${line}" ${sources})
    endif()
  endwhile()
endfunction()

file(GLOB sources *.cpp)
list_pages(${root} pages)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} ${sources})
foreach(page IN LISTS pages)
  add_blocks(${page})
endforeach()
if(NOT TARGET README_1 OR NOT TARGET tutorial_1)
  message(FATAL_ERROR "The programs of the README and the tutorial were not found")
endif()

add_executable(make_inputs make_inputs.cpp)
target_link_libraries(make_inputs PRIVATE tenon::tenon)
add_run(make_inputs "" make_inputs ${root}tests/samples)

# An excerpt names results and parameters for the reader, and need not use them.
include_directories(${CMAKE_CURRENT_BINARY_DIR}/pages)
add_compile_options(-Wno-unused -Wno-unused-parameter)

add_executable(excerpts using_models_test.cpp writing_models_test.cpp)
target_link_libraries(excerpts PRIVATE tenon::tenon GTest::gtest_main)
target_compile_definitions(excerpts PRIVATE TENON_SAMPLES="${root}tests/samples")
add_run(excerpts make_inputs excerpts)

# Both plugins take `matmul`. The check fails unless a sample reaches them.
add_library(product OBJECT ${root}plugins/cpu_reference/matmul.cpp)
target_link_libraries(product PRIVATE tenon::plugin)
target_include_directories(product PUBLIC ${root}plugins/cpu_reference)
set_target_properties(product PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_STANDARD 20)
foreach(name mine my_npu)
  tenon_add_plugin(${name} ${name}.cpp)
  target_link_libraries(tenon_${name} PRIVATE product)
  set_target_properties(tenon_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY plugins)
  add_test(NAME ${name} COMMAND tenon::command check --op mm)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
                       "TENON_PLUGIN_PATH=${CMAKE_CURRENT_BINARY_DIR}/plugins;TENON_BACKEND=${name}")
endforeach()

set(check_links -P ${CMAKE_CURRENT_SOURCE_DIR}/check_links.cmake)
add_test(NAME links COMMAND ${CMAKE_COMMAND} -DROOT=${root} ${check_links})
add_test(NAME installed_links
         COMMAND ${CMAKE_COMMAND} -DROOT=$<TARGET_FILE_DIR:tenon::command>/../share/doc/tenon ${check_links})
