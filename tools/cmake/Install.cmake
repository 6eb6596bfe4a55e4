# What `cmake --install`, the wheel and CPack put in place. The tree can be moved: the command finds
# its libraries in ../lib, whatever the system calls that folder.

include(CMakePackageConfigHelpers)

install(TARGETS cualloc_cli DESTINATION bin)
install(TARGETS cualloc EXPORT cualloc DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS cualloc_cupti DESTINATION lib)
install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/cualloc/sim DESTINATION lib/cualloc
        USE_SOURCE_PERMISSIONS)
install(DIRECTORY include/cualloc DESTINATION include)
install(DIRECTORY ${PROJECT_BINARY_DIR}/share/ DESTINATION share) # the manual page and completion
install(FILES LICENSE README.md DESTINATION share/doc/cualloc)
install(DIRECTORY docs DESTINATION share/doc/cualloc)

install(EXPORT cualloc NAMESPACE cualloc:: FILE cualloc-config.cmake DESTINATION lib/cmake/cualloc)
write_basic_package_version_file(cualloc-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/cualloc-config-version.cmake DESTINATION lib/cmake/cualloc)
configure_file(tools/cmake/cualloc.pc.in cualloc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/cualloc.pc DESTINATION lib/pkgconfig)

if(CUALLOC_BUNDLE)
    install(CODE "execute_process(COMMAND python3 [[${PROJECT_SOURCE_DIR}/tools/bundle.py]]
                                          [[${CUALLOC_BUNDLE}]]
                                          \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\"
                                  COMMAND_ERROR_IS_FATAL ANY)")
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME cualloc-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The cualloc project")
set(CPACK_PACKAGE_DESCRIPTION "Preloaded into an unmodified program, cualloc caches its GPU \
allocations\nand, when memory runs out, says which code holds it and what will help.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libdw1 | libdw1t64, libunwind8") # opened, so not linked
include(CPack)
