#include "graph/winograd.h"

#include <algorithm>

namespace fw::graph {

// They interpolate at 0, 1, -1 and infinity, and the second also at 2 and -2. Their rows are scaled
// so that no product is much larger than the results, unless the tile holds an outlier.
const std::vector<Winograd>& winograds() {
  // clang-format off
  static const auto* const all = new std::vector<Winograd>{  // a thread may outlive main
      {.side = 2,
       .input = {{1,  0, -1,  0},
                 {0,  1,  1,  0},
                 {0, -1,  1,  0},
                 {0,  1,  0, -1}},
       .filter = {{1,    0,   0},
                  {0.5,  0.5, 0.5},
                  {0.5, -0.5, 0.5},
                  {0,    0,   1}},
       .output = {{1, 1,  1,  0},
                  {0, 1, -1, -1}}},
      {.side = 4,
       .input = {{4,  0, -5,  0, 1, 0},
                 {0, -4, -4,  1, 1, 0},
                 {0,  4, -4, -1, 1, 0},
                 {0, -2, -1,  2, 1, 0},
                 {0,  2, -1, -2, 1, 0},
                 {0,  4,  0, -5, 0, 1}},
       .filter = {{ 1. / 4,   0,        0},
                  {-1. / 6,  -1. / 6,  -1. / 6},
                  {-1. / 6,   1. / 6,  -1. / 6},
                  { 1. / 24,  1. / 12,  1. / 6},
                  { 1. / 24, -1. / 12,  1. / 6},
                  { 0,        0,        1. / 4}},
       .output = {{1, 1,  1, 1,  1, 0},
                  {0, 1, -1, 2, -2, 0},
                  {0, 1,  1, 4,  4, 0},
                  {0, 1, -1, 8, -8, 4}}},
  };
  // clang-format on
  return *all;
}

const Winograd* find_winograd(int64_t side) {
  const auto found = std::ranges::find(winograds(), side, &Winograd::side);
  return found == winograds().end() ? nullptr : &*found;
}

}  // namespace fw::graph
