// Random graphs, for what no list of cases foresees: the ways in which fusion combines things.
#pragma once

#include <vector>

#include "kernel_cases.h"

namespace fw::test {

// The same on every run. FUSEWRIGHT_RANDOM_GRAPHS sets how many.
std::vector<KernelCase> random_cases();

}  // namespace fw::test
