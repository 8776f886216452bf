find_package(GTest REQUIRED)

add_executable(
  fusewright_tests
  graph_test.cpp
  hand_made.cpp
  interp_test.cpp
  main.cpp
  passes_test.cpp
  runtime_test.cpp
  samples.cpp
  sym_test.cpp
  text_test.cpp
  threads_test.cpp)
target_link_libraries(fusewright_tests PRIVATE fw_passes fw_runtime GTest::gtest ${CMAKE_DL_LIBS})
target_compile_definitions(fusewright_tests PRIVATE FW_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
# The time goes into the libraries, so optimizing the tests themselves would only slow the build.
target_compile_options(fusewright_tests PRIVATE ${FW_WARNINGS} -Og)

add_test(NAME fusewright_tests COMMAND fusewright_tests)
