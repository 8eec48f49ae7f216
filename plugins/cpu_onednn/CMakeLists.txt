# oneDNN's own package file is not used: Debian's demands OpenCL. Debian keeps OpenBLAS's OpenMP build in a subfolder.
find_path(TENON_DNNL_INCLUDE oneapi/dnnl/dnnl_version.h)
find_library(TENON_DNNL_LIBRARY dnnl)
find_path(TENON_OPENBLAS_INCLUDE openblas_config.h PATH_SUFFIXES openblas-openmp openblas)
find_library(TENON_OPENBLAS_LIBRARY openblas PATH_SUFFIXES openblas-openmp)
find_package(hwy 1.0.3 CONFIG QUIET)
find_package(OpenMP QUIET COMPONENTS CXX)

set(missing "")
if(EXISTS ${TENON_DNNL_INCLUDE}/oneapi/dnnl/dnnl_version.h)
  file(STRINGS ${TENON_DNNL_INCLUDE}/oneapi/dnnl/dnnl_version.h is_version_3 REGEX "define +DNNL_VERSION_MAJOR +3")
endif()
if(NOT is_version_3 OR NOT TENON_DNNL_LIBRARY)
  list(APPEND missing "oneDNN 3")
  # Forget an older version, so that the next run finds what scripts/setup has added since.
  unset(TENON_DNNL_INCLUDE CACHE)
  unset(TENON_DNNL_LIBRARY CACHE)
endif()
if(NOT TENON_OPENBLAS_INCLUDE OR NOT TENON_OPENBLAS_LIBRARY)
  list(APPEND missing OpenBLAS)
endif()
if(NOT hwy_FOUND)
  list(APPEND missing Highway)
endif()
if(NOT OpenMP_CXX_FOUND)
  list(APPEND missing OpenMP)
endif()
if(missing)
  list(JOIN missing ", " missing)
  message(WARNING "Not found: ${missing}. Leaving out cpu_onednn, without which the CPU is very slow. "
                  "${PROJECT_SOURCE_DIR}/scripts/setup installs what it needs.")
  return()
endif()

tenon_add_plugin(cpu_onednn
  attention.cpp attention_one_query.cpp batch_norm.cpp block_map.cpp convolution.cpp convolution_by_panels.cpp
  convolution_few_channels.cpp convolution_weight_gradient.cpp convolution_winograd.cpp epilogue.cpp gemm.cpp
  group_norm.cpp indexing.cpp interpolate.cpp layer_norm.cpp map.cpp map_loop.cpp map_reduce.cpp map_reduce_stages.cpp
  matmul.cpp matmul_bf16.cpp neighbours.cpp norm_regions.cpp packed_direct.cpp packed_layer.cpp packed_winograd.cpp panel_gemm.cpp
  patches.cpp plugin.cpp pooling.cpp rectified_norm.cpp recurrent.cpp recurrent_backward.cpp reduce.cpp region_parts.cpp
  softmax.cpp threads.cpp tile_graph.cpp tile_program.cpp winograd_repair.cpp
  simd/arithmetic.cpp simd/blend.cpp simd/block_copy.cpp simd/block_reduce.cpp simd/cache_rows.cpp
  simd/channel_passes.cpp simd/conversion.cpp simd/norm_rows.cpp simd/outer_products.cpp simd/packed_products.cpp
  simd/panel_products.cpp simd/pool_lines.cpp simd/positions.cpp simd/rectified_passes.cpp simd/recurrent_cells.cpp
  simd/score_rows.cpp simd/softmax_rows.cpp simd/winograd_transforms.cpp)
target_include_directories(tenon_cpu_onednn PRIVATE .)
target_include_directories(tenon_cpu_onednn SYSTEM PRIVATE ${TENON_DNNL_INCLUDE} ${TENON_OPENBLAS_INCLUDE})
target_link_libraries(tenon_cpu_onednn PRIVATE ${TENON_DNNL_LIBRARY} ${TENON_OPENBLAS_LIBRARY} hwy::hwy
                      OpenMP::OpenMP_CXX)
# Neither errno nor the floating-point flags are read, and keeping them up would stop loops from being vectorised.
# Tiles are untyped memory that holds one dtype after another.
target_compile_options(tenon_cpu_onednn PRIVATE -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
