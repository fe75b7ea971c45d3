# A project that gets cqrt from the git URL in cqrt_url. It needs copies of examples/minimal.cc and
# packaging/consumers/cmake/with_sim.cc.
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

if(CQRT_BUILD_COMMAND)
  add_executable(with_sim with_sim.cc)
  target_compile_options(with_sim PRIVATE -Wno-error)
  target_link_libraries(with_sim PRIVATE cqrt::cqrt cqrt::sim)
endif()
