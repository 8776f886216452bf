#include "saved/batch.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/kv_page.h"
#include "saved/prediction.h"

namespace fw::saved {
namespace {

int64_t common_length(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

Progress failure(int64_t id, const Error& error) {
  return {.id = id, .is_last = true, .error = error.what()};
}

}  // namespace

Batch::Batch(std::shared_ptr<const Model> model, Limits limits)
    : session_(std::move(model)), limits_(limits) {
  if (limits.running < 1) throw InvalidInput("a batch must have room for a generation");
  if (!has_slots()) limits_.running = 1;
}

int64_t Batch::join(Generation generation) {
  generation.sampling.check();
  if (generation.prompt.empty()) throw InvalidInput("the prompt has no tokens");
  if (generation.constraints.max_length <= std::ssize(generation.prompt))
    throw InvalidInput("the prompt leaves no room for a new token");
  std::vector<int64_t> text = generation.prompt;
  waiting_.push_back({next_id_, std::move(generation), std::move(text)});
  return next_id_++;
}

void Batch::leave(int64_t id) {
  const auto is_it = [&](const Job& job) { return job.id == id; };
  waiting_.remove_if(is_it);
  if (running_.remove_if(is_it) > 0) retire(id);
}

std::vector<Progress> Batch::step(const runtime::Resources& resources) {
  admit();
  std::vector<Progress> progress;
  if (!running_.empty()) advance(plan(), resources, progress);
  for (const Progress& each : progress) {
    if (each.is_last) leave(each.id);
  }
  return progress;
}

void Batch::admit() {
  for (auto next = waiting_.begin();
       next != waiting_.end() && std::ssize(running_) < limits_.running;) {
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

// The last token of a prompt is always read, for its logits.
Batch::Prefix Batch::longest_prefix(const Job& job) {
  const std::span<const int64_t> wanted = std::span(job.text).first(job.text.size() - 1);
  Prefix best;
  const auto consider = [&](int64_t slot) {
    const int64_t length = common_length(wanted, session_.slots().tokens(slot));
    if (length > best.length && session_.slots().can_rewind(slot, length)) best = {slot, length};
  };
  for (const Job& other : running_) consider(other.id);
  for (const int64_t slot : cached_) consider(slot);
  return best;
}

// Whether a running generation is about to read a page more of this prompt.
bool Batch::gains_by_waiting(const Job& job, int64_t cached) const {
  return std::ranges::any_of(running_, [&](const Job& other) {
    const int64_t common = common_length(job.text, other.generation.prompt);
    return common >= std::max(cached, other.read) + kPageLength;
  });
}

void Batch::start_from(Prefix prefix, Job& job) {
  if (prefix.length == 0) return;
  session_.slots().copy(prefix.slot, job.id);
  session_.slots().rewind(job.id, prefix.length);
  job.read = job.reused = prefix.length;
  if (const auto used = std::ranges::find(cached_, prefix.slot); used != cached_.end())
    cached_.splice(cached_.end(), cached_, used);
}

// Prompts share the room of one piece, the oldest first.
std::vector<Request> Batch::plan() const {
  std::vector<Request> requests;
  size_t room = kLongestPiece;
  for (const Job& job : running_) {
    std::span<const int64_t> unread = std::span(job.text).subspan(job.read);
    if (unread.size() > 1) {
      unread = unread.first(std::min(unread.size(), room));
      room -= unread.size();
    }
    if (!unread.empty()) requests.push_back({job.id, unread});
  }
  return requests;
}

void Batch::advance(std::span<const Request> requests, const runtime::Resources& resources,
                    std::vector<Progress>& progress) {
  runtime::Values results;
  try {
    if (has_slots()) {
      session_.advance(requests, resources, results);
    } else {
      std::vector<int64_t> tokens(requests[0].tokens.begin(), requests[0].tokens.end());
      const std::array<int64_t, 2> shape{1, std::ssize(tokens)};
      session_.run(0, {{{tokens.data(), DType::I64, shape}}}, 0, resources, results);
    }
  } catch (const Error& error) {
    // The slots are as they were, so each request can try alone.
    if (requests.size() == 1) return progress.push_back(failure(requests[0].slot, error));
    for (const Request& request : requests) advance({&request, 1}, resources, progress);
    return;
  }

  const runtime::Layout& layout = results.tensors.at(0).layout;
  if (layout.dtype != DType::F32 || layout.shape.size() != 2 ||
      layout.shape[0] != std::ssize(requests))
    throw Unsupported("the file is not a language model: it gives no row of logits");
  auto* logits = static_cast<float*>(results.tensors[0].memory.data);
  const size_t width = layout.shape[1];
  for (size_t i = 0; i < requests.size(); ++i) {
    Job& job = *std::ranges::find(running_, requests[i].slot, &Job::id);
    job.read += std::ssize(requests[i].tokens);
    if (job.read == std::ssize(job.text))
      progress.push_back(choose(job, {logits + (i * width), width}));
  }
}

Progress Batch::choose(Job& job, std::span<float> logits) {
  const auto& [prompt, sampling, constraints] = job.generation;
  try {
    penalize(logits, job.text, sampling);
    constraints.apply(logits, job.text, prompt.size());
    job.text.push_back(draw_token(logits, job.text.size(), sampling));
  } catch (const Error& error) {
    return failure(job.id, error);
  }
  const bool is_last = std::ssize(job.text) == constraints.max_length ||
                       std::ranges::count(constraints.end_tokens, job.text.back()) > 0;
  return {.id = job.id, .is_last = is_last, .token = job.text.back(), .reused = job.reused};
}

void Batch::retire(int64_t slot) {
  if (!has_slots()) return;
  Slots& slots = session_.slots();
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
