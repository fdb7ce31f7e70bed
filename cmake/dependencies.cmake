# Gathers every library into the interface target qcheck_dependencies.
find_package(PkgConfig REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(JPEG REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET
                  glib-2.0>=2.68 jansson libprotobuf-c yaml-0.1 libzip libpng libdeflate)
pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)

# Debian's oneDNN has no pkg-config file. ONEDNN_ROOT picks another one, such as conda-forge's.
set(ONEDNN_ROOT "" CACHE PATH "Prefix of the oneDNN to build against")
find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h HINTS ${ONEDNN_ROOT}/include REQUIRED)
find_library(ONEDNN_LIBRARY dnnl HINTS ${ONEDNN_ROOT}/lib REQUIRED)

add_library(qcheck_dependencies INTERFACE)
target_include_directories(qcheck_dependencies SYSTEM INTERFACE ${ONEDNN_INCLUDE_DIR} ${HDF5_INCLUDE_DIRS})
target_link_libraries(qcheck_dependencies INTERFACE
                      PkgConfig::LIBRARIES JPEG::JPEG OpenMP::OpenMP_C ${HDF5_C_LIBRARIES} ${ONEDNN_LIBRARY} m)
