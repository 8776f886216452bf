#include "graph/winograd.h"

#include <algorithm>

namespace fw::graph {

// They interpolate at 0, 1, -1 and infinity, and the second also at 2 and -2. Powers of two are
// moved between G and A so that each product's size shows the rounding error that it can cause.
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
                  { 1. / 3,   2. / 3,   4. / 3},
                  { 1. / 3,  -2. / 3,   4. / 3},
                  { 0,        0,        1. / 4}},
       .output = {{1, 1,  1, 0.125,  0.125, 0},
                  {0, 1, -1, 0.25,  -0.25,  0},
                  {0, 1,  1, 0.5,    0.5,   0},
                  {0, 1, -1, 1,     -1,     4}}},
  };
  // clang-format on
  return *all;
}

const Winograd* find_winograd(int64_t side) {
  const auto found = std::ranges::find(winograds(), side, &Winograd::side);
  return found == winograds().end() ? nullptr : &*found;
}

}  // namespace fw::graph
