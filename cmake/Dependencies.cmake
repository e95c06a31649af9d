set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3.1 REQUIRED COMPONENTS C CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)

find_package(PkgConfig REQUIRED)

# FindHDF5 asks HDF5's compiler wrapper, which fails in a folder whose path has a space. It then searches these paths.
if(PROJECT_BINARY_DIR MATCHES " " AND NOT HDF5_ROOT AND NOT DEFINED ENV{HDF5_ROOT})
  pkg_search_module(HDF5_HINT QUIET hdf5-mpi hdf5)
  list(APPEND CMAKE_INCLUDE_PATH ${HDF5_HINT_INCLUDE_DIRS})
  list(APPEND CMAKE_LIBRARY_PATH ${HDF5_HINT_LIBRARY_DIRS})
endif()
set(HDF5_PREFER_PARALLEL ON)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
if(NOT HDF5_IS_PARALLEL)
  message(FATAL_ERROR "The HDF5 in ${HDF5_INCLUDE_DIRS} is serial. Install a parallel one (Debian: "
                      "libhdf5-openmpi-dev), or name it with -DHDF5_ROOT=DIR.")
endif()

find_package(Boost 1.71 CONFIG REQUIRED COMPONENTS program_options)
find_package(fmt 9 CONFIG REQUIRED)
find_package(hwy 1.0 CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(tomlplusplus 3.3 CONFIG REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(CBC REQUIRED IMPORTED_TARGET cbc>=2.10 osi-clp clp osi coinutils)
pkg_check_modules(ICU REQUIRED IMPORTED_TARGET icu-uc>=61)
pkg_check_modules(UNICODE REQUIRED IMPORTED_TARGET libpcre2-8>=10.34 libutf8proc>=2.5)
pkg_check_modules(UNPACKING REQUIRED IMPORTED_TARGET zlib libzstd>=1.4)
pkg_check_modules(IMAGES REQUIRED IMPORTED_TARGET libpng>=1.6.32 libturbojpeg>=2.1)

# oneDNN's own package file asks for OpenCL's headers, which its CPU part does not need.
find_path(WEFT_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(WEFT_DNNL_LIBRARY dnnl REQUIRED)
add_library(weft_dnnl INTERFACE)
target_include_directories(weft_dnnl SYSTEM INTERFACE ${WEFT_DNNL_INCLUDE_DIR})
target_link_libraries(weft_dnnl INTERFACE ${WEFT_DNNL_LIBRARY})
