# Builds and installs the library and the command. The tests and examples are built only by Bazel.
cmake_minimum_required(VERSION 3.21)

set(header ${CMAKE_CURRENT_SOURCE_DIR}/runtime/include/cqrt/cqrt_c.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(STRINGS ${header} version REGEX "^#define CQRT_VERSION_[A-Z]+ ")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
project(cqrt VERSION ${version} LANGUAGES CXX)

option(CQRT_BUILD_COMMAND "Build the cqrt command" ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# These undo what a project that includes this one may have set. exports.lds decides what is
# exported, sources share private names, and a newer compiler may warn of more.
set(CMAKE_CXX_VISIBILITY_PRESET default)
set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
add_compile_options(-Wno-error -fno-semantic-interposition)
include_directories(BEFORE . runtime/include)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(cqrt_verbs REQUIRED IMPORTED_TARGET libibverbs)
pkg_check_modules(cqrt_private REQUIRED IMPORTED_TARGET tbb>=2021.5 hwloc>=2.4 yaml-0.1 spdlog fmt)
include(CheckIncludeFileCXX)
check_include_file_cxx(sys/sdt.h CQRT_HAS_SDT)
if(NOT CQRT_HAS_SDT)
  unset(CQRT_HAS_SDT CACHE)
  message(FATAL_ERROR "cqrt needs sys/sdt.h: install systemtap-sdt-dev or systemtap-sdt-devel")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS affinity/*.cc runtime/*.cc)
add_library(cqrt_objects OBJECT ${sources})
target_link_libraries(cqrt_objects PRIVATE PkgConfig::cqrt_verbs PkgConfig::cqrt_private)

add_library(cqrt_shared SHARED $<TARGET_OBJECTS:cqrt_objects>)
add_library(cqrt_static STATIC $<TARGET_OBJECTS:cqrt_objects>)
add_library(cqrt::cqrt ALIAS cqrt_shared)
add_library(cqrt::static ALIAS cqrt_static)
foreach(library cqrt_shared cqrt_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME cqrt)
  target_include_directories(${library} SYSTEM INTERFACE runtime/include)
  target_link_libraries(${library}
    PUBLIC PkgConfig::cqrt_verbs Threads::Threads PRIVATE PkgConfig::cqrt_private)
endforeach()
set(exports ${PROJECT_SOURCE_DIR}/packaging/exports.lds)
set_target_properties(cqrt_shared PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})
target_link_options(cqrt_shared PRIVATE LINKER:--version-script=${exports},-Bsymbolic-functions)

if(CQRT_BUILD_COMMAND)
  pkg_check_modules(cqrt_tools REQUIRED IMPORTED_TARGET librdmacm ncursesw CLI11 nlohmann_json)
  file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
    benchmarks/*.cc cli/*.cc)
  list(FILTER sources EXCLUDE REGEX "^benchmarks/mpi/")
  add_executable(cqrt_command ${sources})
  set_target_properties(cqrt_command PROPERTIES OUTPUT_NAME cqrt)
  target_link_libraries(cqrt_command
    PRIVATE cqrt_static PkgConfig::cqrt_private PkgConfig::cqrt_tools)
  include(sim/sim.cmake)
endif()

include(packaging/cmake/install.cmake)
