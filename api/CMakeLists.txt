find_package(nlohmann_json 3.9 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
find_path(STB_INCLUDE_DIR stb/stb_image.h REQUIRED)

# What the library shares with the tools and tests. It is not exported, so each links a copy.
file(GLOB shared_sources CONFIGURE_DEPENDS src/testing/*.cpp src/data/files/gzip_stream.cpp src/data/files/input_file.cpp
     src/data/image/formats.cpp src/data/arrays/json_form.cpp src/io/atomic_file.cpp src/io/mapped_file.cpp
     src/text/json_file.cpp)
list(FILTER shared_sources EXCLUDE REGEX "/verify\\.cpp$")
add_library(tenon_internals STATIC ${shared_sources})
tenon_library_part(tenon_internals)
target_include_directories(tenon_internals PUBLIC include src)
target_link_libraries(tenon_internals PRIVATE tenon::plugin nlohmann_json::nlohmann_json ZLIB::ZLIB)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(REMOVE_ITEM sources ${shared_sources})
list(FILTER sources EXCLUDE REGEX "/api/src/(language|onnx|text)/")

# Most files only call ops, whose time is spent elsewhere, and inlining would double their size. These few are on the path
# of every small op, or have loops of their own.
file(GLOB hot src/data/csv/*.cpp src/data/image/*.cpp)
foreach(
  name IN
  ITEMS autograd/engine autograd/graph autograd/views compile/trace data/audio data/files/stored_elements data/resize
        data/transforms io/stored_type nn/init ops/elementwise/activation ops/elementwise/arithmetic ops/indexing/gather
        ops/matmul/matmul ops/reduce/reduce ops/shape/create ops/shape/views optim/optimizer tensor/axes tensor/image_order
        tensor/in_place tensor/map_batch tensor/pointwise tensor/promotion tensor/tensor)
  list(APPEND hot ${CMAKE_CURRENT_SOURCE_DIR}/src/${name}.cpp)
endforeach()
list(REMOVE_ITEM hot ${shared_sources})
list(REMOVE_ITEM sources ${hot})
add_library(tenon_hot OBJECT ${hot})
add_library(tenon SHARED ${sources})
target_compile_options(tenon PRIVATE $<$<CONFIG:Release>:-Os>)
foreach(target tenon tenon_hot)
  tenon_library_part(${target})
  target_include_directories(${target} PRIVATE include ${DLPACK_INCLUDE_DIR} ${PROJECT_SOURCE_DIR}/core/src)
  target_include_directories(${target} SYSTEM PRIVATE ${STB_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE tenon::plugin tenon_internals nlohmann_json::nlohmann_json ZLIB::ZLIB PNG::PNG
                                          JPEG::JPEG)
endforeach()

add_library(tenon::tenon ALIAS tenon)
target_compile_features(tenon PUBLIC cxx_std_20)
# The soname's number rises whenever programs have to be compiled again. Plugins do not depend on it.
set_target_properties(tenon PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 2)
target_include_directories(tenon INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(tenon PUBLIC tenon::plugin PRIVATE tenon_core tenon_hot ${CMAKE_DL_LIBS})
target_link_options(tenon PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/library_exports.map)

# libtenon.so without the two libraries that come with tenon::tenon, for what should not wait until those are built.
add_library(tenon_alone INTERFACE)
add_dependencies(tenon_alone tenon)
target_include_directories(tenon_alone INTERFACE include)
target_link_libraries(tenon_alone INTERFACE $<TARGET_FILE:tenon> tenon::plugin)

add_subdirectory(src/onnx)
add_subdirectory(src/text)

include(LoadOnDemand)
tenon_load_on_demand(tenon_hot uchardet uchardet/uchardet.h src/data/csv/encoding.cpp)
tenon_load_on_demand(tenon_hot exif libexif/exif-data.h src/data/image/exif.cpp)
tenon_load_on_demand(tenon_hot webpdemux webp/demux.h src/data/image/webp.cpp)
tenon_load_on_demand(tenon_hot tiff tiffio.h src/data/image/tiff.cpp src/data/image/tiff_file.cpp)
tenon_load_on_demand(tenon zip zip.h src/io/zip_archive.cpp)
tenon_load_on_demand(tenon_hot sndfile sndfile.h src/data/audio.cpp)

set_source_files_properties(src/testing/normwise_errors.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

# The oracle takes most of the tests' time, so it is optimised under sanitizers too.
if(TENON_SANITIZE)
  set_source_files_properties(
    src/testing/comparison.cpp src/testing/error_rules.cpp src/testing/host_array.cpp src/testing/map_errors.cpp
    src/testing/normwise_errors.cpp src/testing/oracle.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
endif()
