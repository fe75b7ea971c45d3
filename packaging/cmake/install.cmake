# Installs the same files as tools/install, from the same templates.

include(GNUInstallDirs)

# The templates expect bin/, include/ and the libraries' folder inside the prefix.
file(RELATIVE_PATH LIBDIR ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
string(REGEX REPLACE "[^/]+" ".." LIBDIR_TO_PREFIX ${LIBDIR})
set(VERSION ${PROJECT_VERSION})
set(MAJOR ${PROJECT_VERSION_MAJOR})
set(SONAME libcqrt.so.${MAJOR})
set(STATIC_LIBS ${cqrt_private_LIBRARIES} stdc++ m)
list(REMOVE_DUPLICATES STATIC_LIBS)
list(TRANSFORM STATIC_LIBS PREPEND -l)
list(JOIN STATIC_LIBS " " STATIC_LIBS)

set(packages cqrt.pc cqrt-static.pc)
install(TARGETS cqrt_shared cqrt_static DESTINATION ${LIBDIR})
if(CQRT_BUILD_COMMAND)
  install(TARGETS cqrt_command DESTINATION bin)
  install(TARGETS cqrt_sim_ibverbs cqrt_sim_rdmacm DESTINATION libexec/cqrt/sim)
  list(APPEND packages cqrt-sim.pc)
endif()
install(DIRECTORY runtime/include/cqrt DESTINATION include)
install(DIRECTORY configs DESTINATION share/cqrt PATTERN BUILD.bazel EXCLUDE)
install(DIRECTORY docs/ DESTINATION share/doc/cqrt PATTERN BUILD.bazel EXCLUDE)

foreach(file cqrt-config.cmake cqrt-config-version.cmake)
  configure_file(packaging/cmake/${file}.in installed/${file} @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/installed/${file} DESTINATION ${LIBDIR}/cmake/cqrt)
endforeach()

# The prefix is filled in last, since `cmake --install --prefix` may change it.
set(PREFIX "@PREFIX@")
foreach(file ${packages})
  set(draft ${PROJECT_BINARY_DIR}/installed/${file})
  configure_file(packaging/${file}.in ${draft}.in @ONLY)
  install(CODE "
    get_filename_component(PREFIX \"\${CMAKE_INSTALL_PREFIX}/\" ABSOLUTE)
    string(REPLACE [[ ]] [[\\ ]] PREFIX \"\${PREFIX}\")
    configure_file([[${draft}.in]] [[${draft}]] @ONLY)")
  install(FILES ${draft} DESTINATION ${LIBDIR}/pkgconfig)
endforeach()
