fw_layer(passes USES graph interp
  SOURCES add_checks.cpp apply_facts.cpp casts.cpp channels_last.cpp choose_arithmetic.cpp
          concats.cpp demand.cpp drop_unused.cpp fixed_point.cpp
          fold_constants.cpp fold_padding.cpp fold_scales.cpp frozen.cpp
          fuse_attention.cpp gather_siblings.cpp graph_pattern.cpp hoist_checks.cpp inspect.cpp invariant_axes.cpp
          iotas.cpp live_rows.cpp merge_duplicates.cpp narrow_rows.cpp pack_weights.cpp
          padded_graph.cpp pattern.cpp pipeline.cpp rewriter.cpp round_shared.cpp rows.cpp rules.cpp
          simplify.cpp skip_padding.cpp splice.cpp split_depth.cpp split_frozen.cpp
          unroll_matmuls.cpp user_rules.cpp views.cpp)
