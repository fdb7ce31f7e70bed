# What `cmake --install` and CPack put in place. Paths within the tree are relative, so that it can move.
include(CMakePackageConfigHelpers)
set(suites_folder ${CMAKE_INSTALL_DATADIR}/qcheck/suites)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/qcheck)

# A oneDNN or HDF5 from outside the system's folders must still be found once installed.
set_target_properties(qcheck qcheck_library PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS qcheck)
install(TARGETS qcheck_library EXPORT qcheck)
install(FILES include/qcheck.h TYPE INCLUDE)
install(DIRECTORY suites/ DESTINATION ${suites_folder})
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DOCDIR} PATTERN build EXCLUDE)
install(FILES packaging/qcheck.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME qcheck)

install(EXPORT qcheck NAMESPACE qcheck:: FILE qcheck-targets.cmake DESTINATION ${package_folder})
configure_package_config_file(packaging/qcheck-config.cmake.in qcheck-config.cmake
                              INSTALL_DESTINATION ${package_folder} PATH_VARS suites_folder)
write_basic_package_version_file(qcheck-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/qcheck-config.cmake ${PROJECT_BINARY_DIR}/qcheck-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH data_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_DATADIR})
configure_file(packaging/qcheck.pc.in qcheck.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/qcheck.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The man page is written from the program's own --help, so the program must be able to run here.
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT qcheck.1
                     COMMAND sh ${PROJECT_SOURCE_DIR}/packaging/write-man-page $<TARGET_FILE:qcheck> qcheck.1
                     DEPENDS qcheck packaging/write-man-page
                     COMMENT "Writing the man page" VERBATIM)
  add_custom_target(man_page ALL DEPENDS qcheck.1)
  install(FILES ${PROJECT_BINARY_DIR}/qcheck.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The qcheck maintainers")
set(CPACK_PACKAGE_DESCRIPTION
    "qcheck runs a float and a quantized executor side by side on an ONNX model,
and accounts for every difference. This package has the command, its suites,
and the C library with its header.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gnuplot-nox | gnuplot, curl")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, hdf5-tools")
include(CPack)
