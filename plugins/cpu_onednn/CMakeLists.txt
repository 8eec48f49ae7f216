# oneDNN's own package file is not used: Debian's demands OpenCL. Debian keeps OpenBLAS's OpenMP build in a subfolder.
find_path(TENON_DNNL_INCLUDE oneapi/dnnl/dnnl_version.h)
find_library(TENON_DNNL_LIBRARY dnnl)
find_path(TENON_OPENBLAS_INCLUDE openblas_config.h PATH_SUFFIXES openblas-openmp openblas)
find_library(TENON_OPENBLAS_LIBRARY openblas PATH_SUFFIXES openblas-openmp)
find_path(TENON_KISSFFT_INCLUDE kissfft/kissfft.hh)
find_path(TENON_XBYAK_INCLUDE xbyak/xbyak.h)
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
if(NOT TENON_KISSFFT_INCLUDE)
  list(APPEND missing KissFFT)
endif()
if(NOT TENON_XBYAK_INCLUDE)
  list(APPEND missing Xbyak)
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

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
tenon_add_plugin(cpu_onednn ${sources})
target_include_directories(tenon_cpu_onednn PRIVATE .)
target_include_directories(tenon_cpu_onednn SYSTEM PRIVATE ${TENON_DNNL_INCLUDE} ${TENON_OPENBLAS_INCLUDE}
                           ${TENON_KISSFFT_INCLUDE} ${TENON_XBYAK_INCLUDE})
target_link_libraries(tenon_cpu_onednn PRIVATE ${TENON_DNNL_LIBRARY} ${TENON_OPENBLAS_LIBRARY} hwy::hwy hwy::hwy_contrib
                      OpenMP::OpenMP_CXX)
# Neither errno nor the floating-point flags are read, and keeping them up would stop loops from being vectorised.
# Tiles are untyped memory that holds one dtype after another.
target_compile_options(tenon_cpu_onednn PRIVATE -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
# A fused op rounds as its parts do.
set_source_files_properties(indexing/row_sums.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
