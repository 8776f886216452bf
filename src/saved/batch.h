// Continuous batching: generations join and leave between the steps of a decoder.
//
// A step is one pass over the weights. It advances each running generation by a token, and reads a
// bounded piece of the new prompts and sources, so that a long one stalls no other text. The slots
// of a language model's recent generations stay as a prefix cache: a prompt starts as a copy of the
// slot that shares most of it.
//
// Each source is encoded alone, since padding would change how its sums round.
//
// A language model without slots runs its generations one after another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/team.h"
#include "saved/argument.h"
#include "saved/search.h"
#include "saved/session.h"

namespace fw::saved {

// What the logits after a prompt's first token decide, as in Whisper.
struct Opening {
  // Unless there are none, the likeliest of them takes the place of the prompt's second token.
  std::vector<int64_t> choices;
  // The generation ends with no text if this token is likelier than `most_silence`.
  int64_t silence_token = 0;
  double most_silence = 1;
};

struct Generation {
  std::vector<int64_t> prompt;
  Strategy strategy;
  std::vector<OwnedArgument> source;  // the encoder's arguments, with one row
  std::optional<Opening> opening;
};

// What one step did for one generation.
struct Progress {
  int64_t id = 0;
  bool is_last = false;
  std::vector<int64_t> tokens;    // those that it has settled; beams may settle none, or several
  int64_t reused = 0;             // of the prompt's tokens, from the prefix cache
  std::optional<int64_t> choice;  // of its opening
  std::string error;              // unless it is empty, there are no tokens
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
  struct Job {
    int64_t id = 0;
    std::vector<int64_t> prompt;
    Search search;
    std::vector<OwnedArgument> source;  // until it is encoded
    std::optional<Opening> opening;     // until it is decided
    int64_t source_length = 0;
    int64_t read = 0;  // how many of each beam's tokens the model has seen
    int64_t reused = 0;
    size_t told = 0;  // of the settled tokens

    [[nodiscard]] int64_t slot() const { return id * Strategy::kMostBeams; }  // of its first beam
    // The tokens after which it needs logits.
    [[nodiscard]] int64_t length() const;
    Progress open(std::span<const float> logits);
    Progress extend(std::span<float> logits);
  };

  // What a job reads in a step.
  struct Piece {
    Job* job = nullptr;
    int64_t tokens = 0;  // for each beam
  };

  struct Prefix {
    int64_t slot = 0;
    int64_t length = 0;
  };

  [[nodiscard]] bool has_slots() const { return session_.model().decoder().has_value(); }
  [[nodiscard]] bool has_sources() const;
  [[nodiscard]] bool has_room_for(const Job& job) const;
  void admit();
  void admit_sources(const runtime::Resources& resources, std::vector<Progress>& progress);
  Prefix longest_prefix(const Job& job);
  [[nodiscard]] bool gains_by_waiting(const Job& job, int64_t cached) const;
  void start_from(Prefix prefix, Job& job);
  std::vector<Piece> plan();
  runtime::Values read(std::span<const Piece> pieces, const runtime::Resources& resources);
  void advance(std::span<const Piece> pieces, const runtime::Resources& resources,
               std::vector<Progress>& progress);
  void retire(const Job& job);

  Session session_;
  Limits limits_;
  runtime::Team team_;
  int64_t next_id_ = 0;
  std::list<Job> waiting_;
  std::list<Job> running_;
  std::list<int64_t> cached_;  // slots, the least recently used first
};

}  // namespace fw::saved
