# What is installed beside the programs, and the packages: see docs/install.md.

set(service ${PROJECT_SOURCE_DIR}/systemd)
set(examples ${CMAKE_INSTALL_DOCDIR}/examples)

# The prefix may be chosen as late as `cmake --install`, so the unit's paths are filled in then.
configure_file(install_unit.cmake.in install_unit.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install_unit.cmake COMPONENT runtime)

install(FILES ${service}/rpcrdmad.conf ${service}/exports ${service}/rpcrdma.logrotate
              ${service}/rpcrdma.rules.yml
        DESTINATION ${examples} COMPONENT runtime)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT runtime)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT runtime)

foreach(section 1 5 8)
  install(DIRECTORY man/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT runtime
          FILES_MATCHING PATTERN *.${section})
endforeach()
foreach(program rpcrdmad rpcrdmactl mount.rpcrdma)
  install(FILES completion.bash RENAME ${program}
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT runtime)
endforeach()

# Only a package may write to /etc, since only its manager keeps what an admin has changed there.
install(FILES ${service}/rpcrdmad.conf ${service}/exports DESTINATION /etc/rpcrdma
        COMPONENT configuration EXCLUDE_FROM_ALL)
install(FILES ${service}/rpcrdma.logrotate RENAME rpcrdma DESTINATION /etc/logrotate.d
        COMPONENT configuration EXCLUDE_FROM_ALL)

if(PROJECT_IS_TOP_LEVEL)
  include(packages.cmake)
endif()
