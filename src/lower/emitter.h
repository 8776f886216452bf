// Turns scalar expressions into kernel instructions, at a point that a schedule chooses.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernel/builder.h"
#include "lower/scalars.h"

namespace fw::lower {

// A run-time check that a kernel makes, and reports by its number.
struct Check {
  enum class Kind : std::uint8_t { IndexInRange, NonzeroDivisor };

  Kind kind = Kind::IndexInRange;
  graph::Value node = 0;
  Expr extent;

  bool operator==(const Check&) const = default;
};

// One launch of one kernel.
struct Launch {
  kernel::Kernel kernel;
  std::vector<Check> checks;  // by the number that the kernel reports
  std::string arithmetic;     // for the report, if it does not simply compute in its dtype
};

// A point in a group's iteration space, and the scalars that are already computed there. If a
// coordinate depends on `lanes.index()`, it is a vector of points.
struct Point {
  sym::Map<Expr> coordinates;
  kernel::Lanes lanes;
  std::map<ScalarId, kernel::Value> values;
  bool is_interior = false;  // every concatenation is known to be in its longest piece

  [[nodiscard]] Point with(Expr axis, Expr coordinate) const;
  // Lanes that run along the axis, from `first` on.
  [[nodiscard]] Point along(Expr axis, Expr first, const kernel::Lanes& vector) const;
};

// A kernel builder that knows one group's scalars.
class Emitter : public kernel::Builder {
 public:
  Emitter(const Scalars& scalars, kernel::Features features)
      : Builder(std::move(features)), scalars_(&scalars) {}

  [[nodiscard]] const Scalars& scalars() const { return *scalars_; }

  // In the scalar's compute type; a vector only if it differs between the point's lanes.
  kernel::Value value(ScalarId id, Point& point);
  // Computes what the roots need and what does not vary along the axes, a gather's indices
  // included, so that loops over those find it in the point. The roots must have no anchor.
  void hoist(std::vector<ScalarId> roots, Point& point, const std::vector<Expr>& axes);
  void write(const Store& store, Point& point);
  // From here on, writes go past the caches if the condition holds.
  void stream_writes_if(kernel::Value condition) { streams_ = condition; }
  kernel::Pointer locate(const Access& access, const Point& point);

  // Checks an index of the gather or scatter `node`, and returns a symbol for it.
  Expr look_up(kernel::Value given, Expr extent, graph::Value node, const Point& point);
  // Checks the divisor of the integer division `node`.
  void check_divisor(kernel::Value divisor, graph::Value node, const Point& point);

  Launch finish_launch() { return {finish(), std::move(checks_)}; }

 private:
  kernel::Value compute(ScalarId id, Point& point);
  kernel::Value constant_of(const graph::Node& node);
  kernel::Value apply_op(ScalarId id, Point& point);
  void bind_lookups(ScalarId gather, Point& point);
  kernel::Value gather(ScalarId id, Point& point);
  kernel::Value concat(ScalarId id, Point& point);
  void fail_if(kernel::Value bad, kernel::Value offender, const Check& check, const Point& point);

  const Scalars* scalars_;
  std::vector<Check> checks_;
  std::optional<kernel::Value> streams_;
};

}  // namespace fw::lower
