cmake_minimum_required(VERSION 3.16)
project(consumer CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(cqrt 0.1 REQUIRED)
find_package(spdlog REQUIRED)

add_library(main OBJECT main.cc)
target_link_libraries(main PUBLIC spdlog::spdlog)
target_include_directories(main PRIVATE $<TARGET_PROPERTY:cqrt::cqrt,INTERFACE_INCLUDE_DIRECTORIES>)

add_executable(with_shared)
target_link_libraries(with_shared main cqrt::cqrt)

add_executable(with_static)
target_link_libraries(with_static main cqrt::static)

add_executable(with_sim with_sim.cc)
target_link_libraries(with_sim cqrt::cqrt cqrt::sim)
