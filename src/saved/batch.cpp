#include "saved/batch.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <exception>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/kv_page.h"
#include "saved/prediction.h"
#include "saved/scores.h"

namespace fw::saved {
namespace {

// A product with so many rows is near its full speed, and more beams' keys and logits crowd the
// caches: on two cores of Zen 5, T5-small is a tenth slower with 128. `Limits::running` may allow
// more.
constexpr int64_t kMostRows = 64;
// No source joins those that have so many positions together. It bounds their memory: eight of
// Whisper's windows take 150 MB in its base model, and 2 GB in its large one, at 16 bits.
constexpr int64_t kMostSourceLength = 12'000;

int64_t common_length(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

Progress failure(int64_t id, const std::exception& error) {
  return {.id = id, .is_last = true, .error = error.what()};
}

}  // namespace

int64_t Batch::Job::length() const {
  return opening ? 1 : std::ssize(search.running().front().tokens);
}

Progress Batch::Job::open(std::span<const float> logits) {
  const auto [choices, silence_token, most_silence] = std::exchange(opening, {}).value();
  const auto logit_of = [&](int64_t token) {
    if (token < 0 || token >= std::ssize(logits))
      throw InvalidInput("the token " + std::to_string(token) + " is not in the vocabulary");
    return logits[token];
  };
  if (most_silence < 1 && std::exp(logit_of(silence_token) - log_total(logits)) > most_silence)
    return {.id = id, .is_last = true};
  if (choices.empty()) return {.id = id};
  prompt[1] = std::ranges::max(choices, {}, logit_of);
  search = Search(search.strategy(), prompt, slot());
  return {.id = id, .choice = prompt[1]};
}

Progress Batch::Job::extend(std::span<float> logits) {
  search.extend(logits);
  const std::span<const int64_t> fresh = search.settled().subspan(told);
  told += fresh.size();
  return {id, search.running().empty(), {fresh.begin(), fresh.end()}, reused};
}

Batch::Batch(std::shared_ptr<const Model> model, Limits limits)
    : session_(std::move(model)), limits_(limits) {
  if (limits.running < 1) throw InvalidInput("a batch must have room for a generation");
  if (!has_slots()) limits_.running = 1;
}

int64_t Batch::join(Generation generation) {
  auto& [prompt, strategy, source, opening] = generation;
  if (strategy.beams > 1 && !has_slots()) throw Unsupported("beams need a model with slots");
  if (source.empty() == has_sources())
    throw InvalidInput(has_sources() ? "the model needs a source" : "the model takes no source");
  if (opening && (source.empty() || prompt.size() < 2))
    throw InvalidInput("an opening needs a source, and a prompt of two tokens or more");
  Search search(std::move(strategy), prompt, next_id_ * Strategy::kMostBeams);
  waiting_.push_back(
      {next_id_, std::move(prompt), std::move(search), std::move(source), std::move(opening)});
  return next_id_++;
}

void Batch::leave(int64_t id) {
  if (const auto job = std::ranges::find(running_, id, &Job::id); job != running_.end()) {
    retire(*job);
    running_.erase(job);
  } else if (const auto idle = std::ranges::find(waiting_, id, &Job::id); idle != waiting_.end()) {
    waiting_.erase(idle);
  }
}

std::vector<Progress> Batch::step(const runtime::Resources& resources) {
  std::vector<Progress> progress;
  if (has_sources()) {
    admit_sources(resources, progress);
  } else {
    admit();
  }
  if (!running_.empty()) advance(plan(), resources, progress);
  for (const Progress& each : progress) {
    if (each.is_last) leave(each.id);
  }
  return progress;
}

bool Batch::has_sources() const {
  const auto& ports = session_.model().decoder();
  return ports && ports->has_sources();
}

bool Batch::has_room_for(const Job& job) const {
  int64_t rows = job.search.strategy().beams;
  int64_t source_length = 0;
  for (const Job& other : running_) {
    rows += other.search.strategy().beams;
    source_length += other.source_length;
  }
  return std::ssize(running_) < limits_.running && rows <= std::max(kMostRows, limits_.running) &&
         source_length < kMostSourceLength;
}

void Batch::admit() {
  for (auto next = waiting_.begin(); next != waiting_.end() && has_room_for(*next);) {
    const auto job = next++;
    if (has_slots()) {
      const Prefix prefix = longest_prefix(*job);
      if (gains_by_waiting(*job, prefix.length)) continue;
      start_from(prefix, *job);
    } else {
      session_.reset();
    }
    running_.splice(running_.end(), waiting_, job);
  }
}

// Sources share the room of one piece, which the last of them may overrun.
void Batch::admit_sources(const runtime::Resources& resources, std::vector<Progress>& progress) {
  auto room = static_cast<int64_t>(kLongestPiece);
  while (room > 0 && !waiting_.empty() && has_room_for(waiting_.front())) {
    Job& job = waiting_.front();
    std::vector<OwnedArgument> source = std::move(job.source);
    std::vector<Argument> arguments(source.size());
    std::ranges::transform(source, arguments.begin(), &OwnedArgument::argument);
    try {
      session_.encode(std::array{job.slot()}, arguments, resources);
    } catch (const Error& error) {
      progress.push_back(failure(job.id, error));
      waiting_.pop_front();
      continue;
    }
    job.source_length = session_.slots().source_length(job.slot());
    room -= job.source_length;
    running_.splice(running_.end(), waiting_, waiting_.begin());
  }
}

// The last token of a prompt is always read, for its logits.
Batch::Prefix Batch::longest_prefix(const Job& job) {
  const std::span<const int64_t> wanted = std::span(job.prompt).first(job.prompt.size() - 1);
  Prefix best;
  const auto consider = [&](int64_t slot) {
    const int64_t length = common_length(wanted, session_.slots().tokens(slot));
    if (length > best.length && session_.slots().can_rewind(slot, length)) best = {slot, length};
  };
  for (const Job& other : running_) consider(other.slot());
  for (const int64_t slot : cached_) consider(slot);
  return best;
}

// Whether a running generation is about to read a page more of this prompt.
bool Batch::gains_by_waiting(const Job& job, int64_t cached) const {
  return std::ranges::any_of(running_, [&](const Job& other) {
    const int64_t common = common_length(job.prompt, other.prompt);
    return common >= std::max(cached, other.read) + kPageLength;
  });
}

void Batch::start_from(Prefix prefix, Job& job) {
  if (prefix.length == 0) return;
  session_.slots().copy(prefix.slot, job.slot());
  session_.slots().rewind(job.slot(), prefix.length);
  job.read = job.reused = prefix.length;
  if (const auto used = std::ranges::find(cached_, prefix.slot); used != cached_.end())
    cached_.splice(cached_.end(), cached_, used);
}

// Prompts share the room of one piece, the oldest first.
std::vector<Batch::Piece> Batch::plan() {
  std::vector<Piece> pieces;
  auto room = static_cast<int64_t>(kLongestPiece);
  for (Job& job : running_) {
    int64_t unread = job.length() - job.read;
    if (unread > 1) {
      unread = std::min(unread, room);
      room -= unread;
    }
    if (unread > 0) pieces.push_back({&job, unread});
  }
  return pieces;
}

// Returns a row of logits for each beam.
runtime::Values Batch::read(std::span<const Piece> pieces, const runtime::Resources& resources) {
  std::vector<Request> requests;
  for (const auto& [job, tokens] : pieces) {
    for (const Search::Beam& beam : job->search.running())
      requests.push_back({beam.slot, std::span(beam.tokens).subspan(job->read, tokens)});
  }
  runtime::Values results;
  if (has_slots()) {
    session_.advance(requests, resources, results);
  } else {
    std::vector<int64_t> tokens(requests[0].tokens.begin(), requests[0].tokens.end());
    const std::array<int64_t, 2> shape{1, std::ssize(tokens)};
    session_.run(0, {{{tokens.data(), DType::I64, shape}}}, 0, resources, results);
  }
  const runtime::Layout& layout = results.tensors.at(0).layout;
  if (layout.dtype != DType::F32 || layout.shape.size() != 2 ||
      layout.shape[0] != std::ssize(requests))
    throw Unsupported("the file is not a language model: it gives no row of logits");
  return results;
}

void Batch::advance(std::span<const Piece> pieces, const runtime::Resources& resources,
                    std::vector<Progress>& progress) {
  runtime::Values results;
  try {
    results = read(pieces, resources);
  } catch (const Unsupported&) {
    throw;
  } catch (const Error& error) {
    // The slots are as they were, so each job can try alone.
    if (pieces.size() == 1) return progress.push_back(failure(pieces[0].job->id, error));
    for (const Piece& piece : pieces) advance({&piece, 1}, resources, progress);
    return;
  }

  std::vector<std::pair<Job*, std::span<float>>> ready;
  auto* rows = static_cast<float*>(results.tensors[0].memory.data);
  for (const auto& [job, tokens] : pieces) {
    const std::span logits(rows, job->search.running().size() * results.tensors[0].layout.shape[1]);
    rows += logits.size();
    job->read += tokens;
    if (job->read == job->length()) ready.emplace_back(job, logits);
  }
  progress.resize(progress.size() + ready.size());
  const std::span<Progress> made = std::span(progress).last(ready.size());
  team_.for_each(resources.threads, ready.size(), [&](size_t i) {
    const auto [job, logits] = ready[i];
    try {
      made[i] = job->opening ? job->open(logits) : job->extend(logits);
    } catch (const std::exception& error) {
      made[i] = failure(job->id, error);
    }
  });
  for (size_t i = 0; i < ready.size() && has_slots(); ++i) {
    if (!made[i].is_last) ready[i].first->search.give_slots(session_.slots());
  }
}

// A language model keeps the first beam's slot, which holds the prompt at least.
void Batch::retire(const Job& job) {
  if (!has_slots()) return;
  Slots& slots = session_.slots();
  const int64_t slot = job.slot();
  for (int64_t i = has_sources() ? 0 : 1; i < job.search.strategy().beams; ++i)
    slots.rewind(slot + i, 0);
  const auto size_of = [&](int64_t each) {
    return ceil_div(std::ssize(slots.tokens(each)), kPageLength) * kPageLength;
  };
  if (size_of(slot) > 0) cached_.push_back(slot);
  int64_t total = 0;
  for (const int64_t each : cached_) total += size_of(each);
  for (; total > limits_.cached_tokens && !cached_.empty(); cached_.pop_front()) {
    total -= size_of(cached_.front());
    slots.rewind(cached_.front(), 0);
  }
}

}  // namespace fw::saved
