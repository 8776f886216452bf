cmake_minimum_required(VERSION 3.25)
project(fusewright LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

include(cmake/layers.cmake)
add_subdirectory(src)
