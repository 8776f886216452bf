fw_layer(passes USES graph interp
  SOURCES add_checks.cpp apply_facts.cpp cast_standard.cpp drop_unused.cpp fold_constants.cpp
          fold_view.cpp hoist_checks.cpp merge_duplicates.cpp pipeline.cpp rewrite.cpp)
