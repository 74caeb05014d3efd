# `cpack -G DEB` or `cpack -G RPM`, in a build directory, packs what was built there and compiles nothing.

set(here ${CMAKE_CURRENT_LIST_DIR})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGING_INSTALL_PREFIX /usr)
set(CPACK_PACKAGE_VENDOR "The rpcrdma project")
set(CPACK_PACKAGE_CONTACT ${CPACK_PACKAGE_VENDOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${here}/finish_tree.cmake)

set(CPACK_COMPONENTS_ALL runtime library configuration development)
foreach(component RUNTIME LIBRARY CONFIGURATION)
  set(CPACK_COMPONENT_${component}_GROUP main)
endforeach()
set(CPACK_COMPONENT_DEVELOPMENT_GROUP headers)
set(main_description "An NFS server, a FUSE mount helper and their RPC library, for InfiniBand, RoCE,
iWARP and TCP. Installing it starts nothing and exports nothing.")
set(headers_description "Headers, CMake and pkg-config files for librpcrdma: ONC RPC over RDMA.")

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME rpcrdma)
set(CPACK_DEBIAN_MAIN_DESCRIPTION ${main_description})
set(CPACK_DEBIAN_MAIN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS "fuse3, ibverbs-providers")
set(CPACK_DEBIAN_MAIN_PACKAGE_RECOMMENDS rdma-core)
foreach(file conffiles postinst postrm prerm triggers)
  list(APPEND CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA ${here}/debian/${file})
endforeach()
set(CPACK_DEBIAN_HEADERS_PACKAGE_NAME rpcrdma-dev)
set(CPACK_DEBIAN_HEADERS_DESCRIPTION ${headers_description})
set(CPACK_DEBIAN_HEADERS_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_HEADERS_PACKAGE_DEPENDS "rpcrdma (= ${PROJECT_VERSION}), libtirpc-dev")

set(untested "This RPM is untested: it has never been installed on a Red Hat system.")
set(CPACK_RPM_COMPONENT_INSTALL ON)
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_RELOCATABLE OFF)
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_RPM_MAIN_PACKAGE_NAME rpcrdma)
set(CPACK_RPM_MAIN_PACKAGE_DESCRIPTION "${main_description}\n${untested}")
set(CPACK_RPM_MAIN_PACKAGE_REQUIRES fuse3)
set(CPACK_RPM_MAIN_POST_INSTALL_SCRIPT_FILE ${here}/rpm/post)
set(CPACK_RPM_MAIN_PRE_UNINSTALL_SCRIPT_FILE ${here}/rpm/preun)
set(CPACK_RPM_MAIN_POST_UNINSTALL_SCRIPT_FILE ${here}/rpm/postun)
file(STRINGS ${here}/debian/conffiles CPACK_RPM_MAIN_USER_FILELIST)
list(TRANSFORM CPACK_RPM_MAIN_USER_FILELIST PREPEND "%config(noreplace) ")
set(CPACK_RPM_HEADERS_PACKAGE_NAME rpcrdma-devel)
set(CPACK_RPM_HEADERS_PACKAGE_DESCRIPTION "${headers_description}\n${untested}")
set(CPACK_RPM_HEADERS_PACKAGE_REQUIRES "rpcrdma = ${PROJECT_VERSION}, libtirpc-devel")
# Directories that other packages own.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    /etc/logrotate.d /usr/sbin /usr/lib/systemd /usr/lib/systemd/system
    /usr/${CMAKE_INSTALL_LIBDIR}/cmake /usr/${CMAKE_INSTALL_LIBDIR}/pkgconfig
    /usr/share/bash-completion /usr/share/bash-completion/completions
    /usr/share/man /usr/share/man/man1 /usr/share/man/man5 /usr/share/man/man8)

set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
