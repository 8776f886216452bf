fw_layer(saved USES file runtime
  SOURCES batch.cpp
          buffer_pool.cpp decoder_ports.cpp model.cpp page_pool.cpp prediction.cpp sampling.cpp
          session.cpp slots.cpp)
