# Gathers every library into the interface target qcheck_dependencies.
find_package(PkgConfig REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(JPEG REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET
                  glib-2.0>=2.68 jansson libprotobuf-c yaml-0.1 libzip libpng libdeflate libmagic>=5.40 libcrypto)
pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)

# Debian's oneDNN has no pkg-config file. ONEDNN_ROOT picks another one, such as conda-forge's.
set(ONEDNN_ROOT "" CACHE PATH "Prefix of the oneDNN to build against")
find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h HINTS ${ONEDNN_ROOT}/include REQUIRED)
find_library(ONEDNN_LIBRARY dnnl HINTS ${ONEDNN_ROOT}/lib REQUIRED)

# libcsv has no pkg-config file either, and conda-forge lacks it: there, its release is fetched and built.
find_path(CSV_INCLUDE_DIR csv.h)
find_library(CSV_LIBRARY csv)
if(NOT CSV_INCLUDE_DIR OR NOT CSV_LIBRARY)
  message(STATUS "Fetching libcsv. Offline, install it, or set FETCHCONTENT_SOURCE_DIR_LIBCSV to its source")
  if(POLICY CMP0135)
    cmake_policy(SET CMP0135 NEW)
  endif()
  include(FetchContent)
  FetchContent_Declare(libcsv
                       URL https://downloads.sourceforge.net/project/libcsv/libcsv/libcsv-3.0.3/libcsv-3.0.3.tar.gz
                       URL_HASH SHA256=d9c0431cb803ceb9896ce74f683e6e5a0954e96ae1d9e4028d6e0f967bebd7e4)
  FetchContent_MakeAvailable(libcsv)
  add_library(fetched_csv STATIC ${libcsv_SOURCE_DIR}/libcsv.c)
  set(CSV_INCLUDE_DIR ${libcsv_SOURCE_DIR})
  set(CSV_LIBRARY fetched_csv)
endif()

add_library(qcheck_dependencies INTERFACE)
target_include_directories(qcheck_dependencies SYSTEM INTERFACE
                           ${ONEDNN_INCLUDE_DIR} ${HDF5_INCLUDE_DIRS} ${CSV_INCLUDE_DIR})
target_link_libraries(qcheck_dependencies INTERFACE
                      PkgConfig::LIBRARIES JPEG::JPEG OpenMP::OpenMP_C ${HDF5_C_LIBRARIES} ${ONEDNN_LIBRARY}
                      ${CSV_LIBRARY} m)
