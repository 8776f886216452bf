cmake_minimum_required(VERSION 3.25)
project(fusewright LANGUAGES C CXX)

option(FUSEWRIGHT_PYTHON "Build the Python extension" OFF)
option(FUSEWRIGHT_TESTS "Build the C++ tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
find_package(Threads REQUIRED)
find_package(fmt QUIET)
if(NOT fmt_FOUND)
  message(FATAL_ERROR "fusewright needs the fmt library. On Debian or Ubuntu:\n"
                      "  sudo apt-get install libfmt-dev")
endif()

include(cmake/layers.cmake)
add_subdirectory(src)

if(FUSEWRIGHT_PYTHON)
  add_subdirectory(python)
endif()

if(FUSEWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
