fw_layer(graph USES sym
  SOURCES builder.cpp convolution.cpp float8.cpp graph.cpp obligations.cpp op.cpp parse.cpp
          print.cpp scalar.cpp scanner.cpp size_parser.cpp statement_rules.cpp type_rules.cpp
          verify.cpp winograd.cpp)
