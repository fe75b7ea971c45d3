# A project that gets cqrt from the git URL in cqrt_url. It needs a copy of examples/minimal.cc.
cmake_minimum_required(VERSION 3.21)
project(consumer CXX)
set(CMAKE_CXX_STANDARD 20)

include(FetchContent)
FetchContent_Declare(cqrt GIT_REPOSITORY ${cqrt_url} GIT_TAG main)
FetchContent_MakeAvailable(cqrt)

foreach(library cqrt static)
  add_executable(with_${library} minimal.cc)
  # tests/checks/cmake provokes a warning under -Werror, which cqrt's own targets must survive.
  target_compile_options(with_${library} PRIVATE -Wno-error)
  target_link_libraries(with_${library} PRIVATE cqrt::${library})
endforeach()
