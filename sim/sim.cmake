# Builds the drop-in libraries into sim/, beside the command.

file(GLOB sources CONFIGURE_DEPENDS sim/fabric/*.cc)
add_library(cqrt_sim_fabric OBJECT ${sources})
target_link_libraries(cqrt_sim_fabric PRIVATE PkgConfig::cqrt_verbs)
get_target_property(beside_command cqrt_command RUNTIME_OUTPUT_DIRECTORY)
if(NOT beside_command)
  set(beside_command ${PROJECT_BINARY_DIR})
endif()
separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_SHARED_LINKER_FLAGS}")

# drop_in(NAME GLOB...)
function(drop_in name)
  set(target cqrt_sim_${name})
  set(script ${PROJECT_BINARY_DIR}/${name}.lds)
  set(stubs ${PROJECT_BINARY_DIR}/${name}_stubs.cc)
  add_custom_command(OUTPUT ${script} ${stubs} DEPENDS sim/mirror-symbols VERBATIM
    COMMAND bash ${PROJECT_SOURCE_DIR}/sim/mirror-symbols ${name} ${script} ${stubs}
      ${CMAKE_CXX_COMPILER} ${flags} ${cqrt_verbs_LDFLAGS})
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${target} SHARED ${sources} ${stubs} $<TARGET_OBJECTS:cqrt_sim_fabric>)
  add_dependencies(cqrt_command ${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${beside_command}/sim INSTALL_RPATH $ORIGIN)
  target_include_directories(${target} SYSTEM PRIVATE ${cqrt_verbs_INCLUDE_DIRS})
  # Only the archive, without the libraries that the rest of it needs.
  add_dependencies(${target} cqrt_static)
  target_link_libraries(${target} PRIVATE $<TARGET_FILE:cqrt_static> Threads::Threads)
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${script},-Bsymbolic-functions,-z,nodelete)
endfunction()

drop_in(ibverbs sim/verbs/*.cc sim/wire/*.cc)
drop_in(rdmacm sim/cm/*.cc)
target_link_libraries(cqrt_sim_rdmacm PRIVATE cqrt_sim_ibverbs)

add_library(cqrt_sim INTERFACE)
add_library(cqrt::sim ALIAS cqrt_sim)
target_include_directories(cqrt_sim SYSTEM INTERFACE runtime/include ${cqrt_verbs_INCLUDE_DIRS})
# packaging/cmake/cqrt-config.cmake.in says why these are options.
add_dependencies(cqrt_sim cqrt_sim_rdmacm)
set(drop_ins $<TARGET_FILE:cqrt_sim_rdmacm>,$<TARGET_FILE:cqrt_sim_ibverbs>)
target_link_options(cqrt_sim INTERFACE "LINKER:--push-state,--no-as-needed,${drop_ins},--pop-state"
  "LINKER:--disable-new-dtags,-rpath,$<TARGET_FILE_DIR:cqrt_sim_ibverbs>")
