# Finding the manual's pages, and reading their headings and fenced blocks.

function(list_pages root result)
  file(GLOB top ${root}/*.md)
  file(GLOB_RECURSE below ${root}/docs/*.md)
  set(${result} ${top} ${below} PARENT_SCOPE)
endfunction()

# The anchors that GitHub gives the headings in `prose`.
function(anchors_of prose result)
  string(TOLOWER "${prose}" prose)
  string(REGEX REPLACE "[^a-z0-9_ #\n-]" "" prose "${prose}")
  string(REGEX MATCHALL "\n#+ [^\n]+" anchors "${prose}")
  list(TRANSFORM anchors REPLACE "^\n#+ " "")
  list(TRANSFORM anchors REPLACE " " "-")
  set(${result} "${anchors}" PARENT_SCOPE)
endfunction()

# Takes the first fenced block, which may be indented, and all before it off the text in the variable `text_name`.
# If there is none, the variable `code_name` is unset.
function(take_block text_name before_name language_name code_name)
  set(text "${${text_name}}")
  if(NOT text MATCHES "\n *```([^`\n]*)\n")
    unset(${code_name} PARENT_SCOPE)
    return()
  endif()
  set(opening "${CMAKE_MATCH_0}")
  set(${language_name} "${CMAKE_MATCH_1}" PARENT_SCOPE)
  string(FIND "${text}" "${opening}" start)
  string(SUBSTRING "${text}" 0 ${start} before)
  string(LENGTH "${before}${opening}" length)
  string(SUBSTRING "${text}" ${length} -1 text)

  string(FIND "${text}" "```" end)
  if(end EQUAL -1)
    message(FATAL_ERROR "A fenced block is never closed:${opening}${text}")
  endif()
  string(SUBSTRING "${text}" 0 ${end} code)
  math(EXPR end "${end} + 3")
  string(SUBSTRING "${text}" ${end} -1 text)
  set(${before_name} "${before}" PARENT_SCOPE)
  set(${code_name} "${code}" PARENT_SCOPE)
  set(${text_name} "${text}" PARENT_SCOPE)
endfunction()
