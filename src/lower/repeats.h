// Memoized lowering: a model's layers differ only in the values, buffers and sizes they name.
#pragma once

#include <functional>

#include "lower/schedule.h"

namespace fw::lower {

using Scheduler = std::function<Schedule(const graph::Graph&, const fusion::Plan&)>;

// Cuts the plan into runs of siblings, and calls `schedule` once for all the runs that are equal
// but for their numbering. It gets an excerpt, in which a loaded value is an input or a constant
// and a buffer is only an id. So a schedule cannot depend on anything that was not compared.
// Size symbols get other names there, except for the keys of `kept`.
Schedule schedule_without_repeats(const graph::Graph& graph, const fusion::Plan& plan,
                                  const sym::Map<Expr>& kept, const Scheduler& schedule);

}  // namespace fw::lower
