fw_layer(graph USES sym
  SOURCES builder.cpp graph.cpp op.cpp parse.cpp print.cpp scalar.cpp scanner.cpp type_rules.cpp
          verify.cpp)
