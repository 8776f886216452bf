// Calls of a Model, and the state that lasts from one to the next.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/pages.h"
#include "saved/argument.h"
#include "saved/model.h"
#include "saved/slots.h"

namespace fw::saved {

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
  // `seed` is for the random ops. Once the tables have grown, only the host allocates. A decoder's
  // first entry appends the tokens to slot 0.
  void run(size_t entry, std::span<const Argument> arguments, int64_t seed,
           const runtime::Resources& resources, runtime::Values& results);

  // These throw Unsupported unless the model is a decoder. The one result holds the requests' rows
  // of logits, in order. An error leaves every slot as it was.
  void advance(std::span<const Request> requests, const runtime::Resources& resources,
               runtime::Values& results);
  // Runs the encoder on a batch. Each slot is emptied, and gets one row as its source.
  void encode(std::span<const int64_t> targets, std::span<const Argument> arguments,
              const runtime::Resources& resources);
  Slots& slots();

 private:
  // What an entry's program is run on.
  struct Call {
    runtime::Values inputs;
    std::vector<std::string> size_names;
  };

  [[nodiscard]] Call call_of(const file::Entry& entry) const;
  void feed(const file::Entry& entry, std::span<const Argument> arguments, runtime::Values& inputs);
  void read_stepwise(std::span<const int64_t> tokens, const runtime::Resources& resources,
                     runtime::Values& results);
  void execute(size_t entry, std::span<const Argument> arguments,
               const runtime::Resources& resources, runtime::Values& results);

  std::shared_ptr<const Model> model_;
  std::vector<runtime::Pages> state_;  // for each stored tensor; none for a weight
  std::optional<Slots> slots_;
  std::vector<Call> calls_;  // for each entry
  int64_t seed_ = 0;
  // The program of a recurrent language model checks all its tokens, but reads only the first.
  bool is_stepwise_ = false;
  size_t piece_length_ = 0;  // unless it is 0, the second entry does so for that many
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
