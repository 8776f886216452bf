// Continuous batching: generations join and leave between the steps of a language model.
//
// A step is one pass over the weights. It advances each running generation by a token, and reads a
// bounded piece of the new prompts, so that a long prompt stalls no other text. The slots of recent
// generations stay as a prefix cache: a prompt starts as a copy of the slot that shares most of it.
//
// A language model without slots runs its generations one after another.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "saved/constraints.h"
#include "saved/sampling.h"
#include "saved/session.h"

namespace fw::saved {

struct Generation {
  std::vector<int64_t> prompt;
  Sampling sampling;
  Constraints constraints;  // which say where it ends
};

// What one step did for one generation.
struct Progress {
  int64_t id = 0;
  bool is_last = false;
  int64_t token = 0;
  int64_t reused = 0;  // of the prompt's tokens, from the prefix cache
  std::string error;   // unless it is empty, there is no token
};

// For one thread at a time.
class Batch {
 public:
  struct Limits {
    int64_t running = 1;        // generations in one step; the others wait in order
    int64_t cached_tokens = 0;  // in the slots of finished generations
  };

  Batch(std::shared_ptr<const Model> model, Limits limits);

  // Returns the generation's id.
  int64_t join(Generation generation);
  // Stops a generation, unless it has finished.
  void leave(int64_t id);
  // An error fails only the generations that cause it. One that is still reading its prompt makes
  // no progress.
  std::vector<Progress> step(const runtime::Resources& resources);

 private:
  // Its id names its slot.
  struct Job {
    int64_t id = 0;
    Generation generation;
    std::vector<int64_t> text;  // the prompt and the new tokens
    int64_t read = 0;           // how many of them the model has seen
    int64_t reused = 0;
  };

  struct Prefix {
    int64_t slot = 0;
    int64_t length = 0;
  };

  [[nodiscard]] bool has_slots() const { return session_.model().decoder().has_value(); }
  void admit();
  Prefix longest_prefix(const Job& job);
  [[nodiscard]] bool gains_by_waiting(const Job& job, int64_t cached) const;
  void start_from(Prefix prefix, Job& job);
  [[nodiscard]] std::vector<Request> plan() const;
  void advance(std::span<const Request> requests, const runtime::Resources& resources,
               std::vector<Progress>& progress);
  static Progress choose(Job& job, std::span<float> logits);
  void retire(int64_t slot);

  Session session_;
  Limits limits_;
  int64_t next_id_ = 0;
  std::list<Job> waiting_;
  std::list<Job> running_;
  std::list<int64_t> cached_;  // slots, the least recently used first
};

}  // namespace fw::saved
