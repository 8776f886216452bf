fw_layer(sym
  SOURCES condition.cpp division.cpp facts.cpp interval.cpp knowledge.cpp node.cpp polynomial.cpp
          prove.cpp traverse.cpp
  USES base format)
