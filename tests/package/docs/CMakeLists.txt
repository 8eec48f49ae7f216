# Builds and runs the programs in README.md and docs/ against an installed Tenon, and checks those pages' links.
#
# - A `cpp` block with `int main` is a program. Those of one page run in order, in one folder, and must succeed.
# - One that needs a download or a launcher has `<!-- not run: REASON -->` on the line before it, and is only built.
# - A `cpp` block that starts with `// NAME.hpp` is a header that the page's programs may include.
# - An `output` block is what the program before it must print. Numbers are compared up to their first decimal.
cmake_minimum_required(VERSION 3.22)
project(tenon_docs LANGUAGES CXX)

find_package(tenon 1 REQUIRED)
enable_testing()
include(pages.cmake)

# The programs wait on the library, so they are compiled for build speed.
add_compile_options(-O0)

# Writes the file only if it changes, so that editing a page rebuilds no more than it must.
function(write_block path text)
  file(WRITE ${path}.new "${text}")
  file(COPY_FILE ${path}.new ${path} ONLY_IF_DIFFERENT)
  file(REMOVE ${path}.new)
endfunction()

# Adds the test NAME, which runs after the test EARLIER, if there is one.
function(add_run name folder earlier)
  file(REMOVE ${folder}/${name}.output)
  add_test(NAME ${name} WORKING_DIRECTORY ${folder}
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${name}> -DOUTPUT=${folder}/${name}.output
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/run_program.cmake)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT TENON_BACKEND=cpu FIXTURES_SETUP ${name}
                                          FIXTURES_REQUIRED "${earlier}")
endfunction()

function(add_programs page)
  cmake_path(GET page STEM stem)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/pages/${stem})
  file(READ ${page} rest)
  set(count 0)
  set(latest_run "")
  while(TRUE)
    take_block(rest before language code)
    if(NOT DEFINED code)
      break()
    elseif(language STREQUAL "cpp" AND code MATCHES "^// ([a-z_]+\\.hpp)")
      write_block(${folder}/${CMAKE_MATCH_1} "${code}")
    elseif(language STREQUAL "cpp" AND code MATCHES "int main *\\(")
      math(EXPR count "${count} + 1")
      set(name ${stem}_${count})
      write_block(${folder}/${name}.cpp "${code}")
      add_executable(${name} ${folder}/${name}.cpp)
      target_link_libraries(${name} PRIVATE tenon::tenon)
      if(NOT before MATCHES "<!-- not run: [^\n]+ -->\n*$")
        add_run(${name} ${folder} "${latest_run}")
        set(latest_run ${name})
      endif()
    elseif(language STREQUAL "output")
      if(NOT latest_run STREQUAL "${stem}_${count}")
        message(FATAL_ERROR "${page}: an output block follows no program that is run")
      endif()
      write_block(${folder}/${latest_run}.output "${code}")
    endif()
  endwhile()
endfunction()

foreach(page IN LISTS pages)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  add_programs(${page})
endforeach()
if(NOT TARGET README_1 OR NOT TARGET tutorial_1)
  message(FATAL_ERROR "The programs of the README and the tutorial were not found")
endif()

add_test(NAME links COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_links.cmake)
