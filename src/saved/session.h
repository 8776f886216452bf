// Calls of a Model, and the state that lasts from one to the next.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/pages.h"
#include "saved/model.h"

namespace fw::saved {

// Row-major.
struct Argument {
  void* data = nullptr;
  DType dtype = DType::F32;
  std::span<const int64_t> shape;
};

// For one thread at a time.
class Session {
 public:
  explicit Session(std::shared_ptr<const Model> model);
  // The copy shares the model, and has state of its own that starts with the same values.
  Session(const Session& other);
  Session(Session&&) = default;

  [[nodiscard]] const Model& model() const { return *model_; }

  // Puts the state back to what was saved.
  void reset();
  // `seed` is for the random ops. Once the tables have grown, only the host allocates.
  void run(std::span<const Argument> arguments, int64_t seed, const runtime::Resources& resources,
           runtime::Values& results);

 private:
  void feed(std::span<const Argument> arguments);

  std::shared_ptr<const Model> model_;
  std::vector<runtime::Pages> state_;  // for each stored tensor; none for a weight
  runtime::Values inputs_;
  std::vector<std::string> size_names_;
  int64_t seed_ = 0;
};

// A host for programs that call none of its functions.
class StandaloneHost : public runtime::Host {
 public:
  void call(int64_t callee, std::span<const runtime::Handle> operands,
            std::span<const int64_t> sizes, std::span<runtime::Handle> results,
            std::span<int64_t> binds) final;
  runtime::Memory lay_out(runtime::Handle result, const runtime::Layout& layout) final;
};

}  // namespace fw::saved
