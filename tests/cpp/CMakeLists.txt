find_package(GTest REQUIRED)

add_executable(fusewright_tests
  batch_test.cpp cores_test.cpp cpu_test.cpp hand_made.cpp main.cpp overlap_test.cpp runtime_test.cpp
  slots_test.cpp threads_test.cpp)
target_link_libraries(fusewright_tests PRIVATE fw_runtime fw_saved GTest::gtest ${CMAKE_DL_LIBS})
if(FUSEWRIGHT_COMPILER)
  target_sources(fusewright_tests PRIVATE
    closeness.cpp code_cache_test.cpp cuda_test.cpp experiment.cpp facts_test.cpp graph_test.cpp
    guarded.cpp interp_test.cpp kernel_cases.cpp kernels_test.cpp passes_test.cpp random_graphs.cpp
    rules_test.cpp samples.cpp streams_test.cpp sym_test.cpp text_test.cpp)
  add_subdirectory(emulator)
  target_link_libraries(fusewright_tests PRIVATE cuda_emulator fw_compiler fw_lower_cuda fw_runtime_cuda)
endif()
if(FUSEWRIGHT_COMPILER AND FUSEWRIGHT_LLVM)
  include("${PROJECT_SOURCE_DIR}/cmake/llvm_cache.cmake")
  target_link_libraries(fusewright_tests PRIVATE fw_llvm_cache)
  if(FUSEWRIGHT_PYTHON)
    target_link_libraries(_native PRIVATE fw_llvm_cache)
  endif()
endif()
target_compile_definitions(fusewright_tests PRIVATE FW_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
# The time goes into the libraries, so optimizing the tests themselves would only slow the build.
target_compile_options(fusewright_tests PRIVATE ${FW_WARNINGS}
  $<IF:$<CXX_COMPILER_ID:GNU>,-Og,-O0>)
# But these visit every element.
set_source_files_properties(closeness.cpp guarded.cpp samples.cpp
  PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
fw_unity_build(fusewright_tests)
if(FUSEWRIGHT_PRECOMPILE)
  target_precompile_headers(fusewright_tests PRIVATE ${FW_COMMON_HEADERS} <gtest/gtest.h>)
endif()

# Shards let ctest use several cores without starting a process for each of the many small tests.
foreach(shard RANGE 7)
  add_test(NAME shard_${shard} COMMAND fusewright_tests --gtest_brief=1)
  set_tests_properties(shard_${shard}
    PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=8;GTEST_SHARD_INDEX=${shard}")
endforeach()
