fw_layer(passes USES graph interp
  SOURCES cast_standard.cpp drop_unused.cpp fold_constants.cpp fold_view.cpp merge_duplicates.cpp
          pipeline.cpp rewrite.cpp)
