fw_layer(runtime USES program
  SOURCES dispatch.cpp executable.cpp image.cpp overlap.cpp pages.cpp signature.cpp size_plan.cpp
          team.cpp thread_pool.cpp workspace.cpp
  LINKS Threads::Threads ${CMAKE_DL_LIBS})
