fw_layer(frozen USES compiler runtime SOURCES fingerprint.cpp narrowing.cpp preparer.cpp)
