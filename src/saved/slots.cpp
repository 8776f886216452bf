#include "saved/slots.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/kv_page.h"

namespace fw::saved {
namespace {

// The first page that the token at this position reads.
size_t first_needed(const PagePool& pool, int64_t position) {
  return pool.window() == 0 ? 0 : std::max<int64_t>(position + 1 - pool.window(), 0) / kPageLength;
}

std::string name_of(int64_t slot) { return "slot " + std::to_string(slot); }

}  // namespace

Slots::Slots(const DecoderPorts& ports)
    : ports_(ports),
      has_sources_(ports.has_sources()),
      source_pool_(ports, DecoderPorts::kSource),
      arguments_(ports.count()) {
  std::set<int64_t> windows;
  for (const DecoderPorts::Cache& cache : ports.caches) windows.insert(cache.window);
  windows.erase(DecoderPorts::kSource);
  pools_.reserve(windows.size());
  for (const int64_t window : windows) pools_.emplace_back(ports, window);
}

std::span<const int64_t> Slots::tokens(int64_t slot) const {
  const auto found = sequences_.find(slot);
  return found == sequences_.end() ? std::span<const int64_t>() : found->second.tokens;
}

bool Slots::can_rewind(int64_t slot, int64_t length) const {
  if (length < 0 || length > std::ssize(tokens(slot))) return false;
  if (ports_.switches_between(length, std::ssize(tokens(slot)))) return false;
  for (size_t i = 0; i < pools_.size() && length > 0; ++i) {
    if (first_needed(pools_[i], length) < sequences_.at(slot).tables[i].first) return false;
  }
  return true;
}

void Slots::rewind(int64_t slot, int64_t length) {
  const auto refuse = [&](const std::string& why) {
    throw InvalidInput("cannot rewind " + name_of(slot) + " to " + std::to_string(length) +
                       " tokens: " + why);
  };
  if (length < 0 || length > std::ssize(tokens(slot)))
    refuse("it has " + std::to_string(tokens(slot).size()));
  if (ports_.switches_between(length, std::ssize(tokens(slot))))
    refuse("its rope has switched to other frequencies");
  if (!can_rewind(slot, length)) refuse("its sliding window has left them behind");
  if (!sequences_.contains(slot)) return;

  Sequence& sequence = sequences_.at(slot);
  for (size_t i = 0; i < pools_.size(); ++i) {
    auto& [pages, first] = sequence.tables[i];
    for (; std::ssize(pages) > ceil_div(length, kPageLength); pages.pop_back()) {
      if (pages.size() > first) pools_[i].release(pages.back());
    }
  }
  sequence.tokens.resize(length);
  sequence.held_back.clear();
  if (length > 0) return;
  for (const int64_t page : sequence.source.pages) source_pool_.release(page);
  sequences_.erase(slot);
}

// It shares the slot's pages.
Slots::Sequence Slots::copy_of(int64_t slot) {
  if (!sequences_.contains(slot)) return {};
  Sequence copy = sequences_.at(slot);
  copy.held_back.clear();
  for (const int64_t page : copy.source.pages) source_pool_.share(page);
  for (size_t i = 0; i < copy.tables.size(); ++i) {
    const auto& [pages, first] = copy.tables[i];
    for (const int64_t page : std::span(pages).subspan(first)) pools_[i].share(page);
  }
  return copy;
}

void Slots::release(const Sequence& sequence) {
  for (const int64_t page : sequence.source.pages) source_pool_.release(page);
  for (size_t i = 0; i < sequence.tables.size(); ++i) {
    const auto& [pages, first] = sequence.tables[i];
    for (const int64_t page : std::span(pages).subspan(first)) pools_[i].release(page);
  }
}

void Slots::replace(int64_t slot, Sequence sequence) {
  rewind(slot, 0);
  if (!sequence.tables.empty()) sequences_.emplace(slot, std::move(sequence));
}

void Slots::copy(int64_t source, int64_t target) {
  if (source != target) replace(target, copy_of(source));
}

void Slots::set_source(int64_t slot, std::span<const Argument> pages, int64_t row, int64_t length) {
  Sequence sequence{.tables = std::vector<Table>(pools_.size())};
  sequence.source = {source_pool_.store(pages, row, ceil_div(length, kPageLength)), length};
  replace(slot, std::move(sequence));
}

void Slots::hold_back(int64_t slot, int64_t count) {
  if (count < 0 || count >= std::ssize(tokens(slot)))
    throw InvalidInput(name_of(slot) + " cannot hold back " + std::to_string(count) + " tokens");
  Sequence& sequence = sequences_.at(slot);
  sequence.held_back.assign(sequence.tokens.end() - count, sequence.tokens.end());
  sequence.tokens.resize(sequence.tokens.size() - count);
}

bool Slots::reveal(int64_t slot) {
  const auto found = sequences_.find(slot);
  if (found == sequences_.end() || found->second.held_back.empty()) return false;
  Sequence& sequence = found->second;
  sequence.tokens.push_back(sequence.held_back.front());
  sequence.held_back.erase(sequence.held_back.begin());
  return true;
}

// Rewinding would not do, since a sliding window gives up pages between the calls.
void Slots::undo_on_error(std::span<const Request> requests, const std::function<void()>& calls) {
  check(requests);
  std::map<int64_t, Sequence> before;
  try {
    for (const Request& request : requests) before.emplace(request.slot, copy_of(request.slot));
    calls();
  } catch (...) {
    for (auto& [slot, sequence] : before) replace(slot, std::move(sequence));
    throw;
  }
  for (const auto& [slot, sequence] : before) release(sequence);
}

void Slots::clear() {
  while (!sequences_.empty()) rewind(sequences_.begin()->first, 0);
}

void Slots::check(std::span<const Request> requests) const {
  if (requests.empty()) throw InvalidInput("no slot is given any tokens");
  std::set<int64_t> seen;
  for (const auto& [slot, more, rows] : requests) {
    if (!seen.insert(slot).second) throw InvalidInput(name_of(slot) + " is given tokens twice");
    if (more.empty()) throw InvalidInput(name_of(slot) + " is given no tokens");
    if (has_sources_ && !sequences_.contains(slot))
      throw InvalidInput(name_of(slot) + " has no source: encode one first");
    if (rows < 1 || rows > std::ssize(more)) {
      throw InvalidInput(name_of(slot) + " wants " + std::to_string(rows) +
                         " rows of logits, expected 1 to " + std::to_string(more.size()));
    }
    if (std::ssize(more) > ports_.capacity - std::ssize(tokens(slot))) {
      throw InvalidInput("the tokens do not fit in the cache, which holds " +
                         std::to_string(ports_.capacity) + ": " + name_of(slot) + " has " +
                         std::to_string(tokens(slot).size()) + ", and is given " +
                         std::to_string(more.size()));
    }
  }
}

// A call that fails leaves these pages with the sequence, where they do no harm.
void Slots::make_room(Sequence& sequence, int64_t more) {
  sequence.held_back.clear();
  const int64_t length = std::ssize(sequence.tokens);
  for (size_t i = 0; i < pools_.size(); ++i) {
    PagePool& pool = pools_[i];
    std::vector<int64_t>& pages = sequence.tables[i].pages;
    for (int64_t page = length / kPageLength; page < ceil_div(length + more, kPageLength); ++page) {
      if (page < std::ssize(pages)) {
        pages[page] = pool.own(pages[page]);
      } else {
        pages.push_back(pool.take());
      }
    }
  }
}

void Slots::describe(std::span<const Request> requests) {
  for (Integers& integers : integers_) integers.values.clear();
  auto& [ids, positions, starts, lengths, wanted, places, tables] = integers_;
  starts.values.push_back(0);
  for (const auto& [slot, more, rows] : requests) {
    int64_t length = std::ssize(tokens(slot));
    for (const int64_t token : more) {
      ids.values.push_back(token);
      positions.values.push_back(length++);
    }
    const int64_t end = std::ssize(ids.values);
    starts.values.push_back(end);
    lengths.values.push_back(length);
    for (int64_t row = end - rows; row < end; ++row) wanted.values.push_back(row);
  }

  const int64_t longest = ceil_div(std::ranges::max(lengths.values), kPageLength);
  for (size_t pool = 0; pool < pools_.size(); ++pool) {
    for (const Request& request : requests) {
      const Sequence& sequence = sequences_.at(request.slot);
      const std::vector<int64_t>& pages = sequence.tables[pool].pages;
      for (int64_t i = 0; i < longest; ++i)
        tables.values.push_back(i < std::ssize(pages) ? pages[i] : 0);
      for (int64_t i = 0; i < std::ssize(request.tokens); ++i) {
        const int64_t position = std::ssize(sequence.tokens) + i;
        places.values.push_back((pages[position / kPageLength] * kPageLength) +
                                (position % kPageLength));
      }
    }
  }

  ids.shape = positions.shape = {1, std::ssize(ids.values)};
  for (Integers* list : {&starts, &lengths, &wanted}) list->shape = {std::ssize(list->values)};
  places.shape = {std::ssize(pools_), std::ssize(ids.values)};
  tables.shape = {std::ssize(pools_), std::ssize(requests), longest};
}

void Slots::describe_sources(std::span<const Request> requests) {
  for (Integers& integers : source_integers_) integers.values.clear();
  auto& [starts, lengths, table] = source_integers_;
  std::vector<const Source*> runs;
  int64_t tokens = 0;
  for (const Request& request : requests) {
    const Source& source = sequences_.at(request.slot).source;
    if (runs.empty() || runs.back()->pages != source.pages) {
      runs.push_back(&source);
      starts.values.push_back(tokens);
      lengths.values.push_back(source.length);
    }
    tokens += std::ssize(request.tokens);
  }
  starts.values.push_back(tokens);

  const int64_t longest = ceil_div(std::ranges::max(lengths.values), kPageLength);
  table.values.resize(runs.size() * longest);
  for (int64_t i = 0; i < std::ssize(runs); ++i)
    std::ranges::copy(runs[i]->pages, table.values.begin() + (i * longest));
  for (Integers* list : {&starts, &lengths}) list->shape = {std::ssize(list->values)};
  table.shape = {std::ssize(runs), longest};
}

std::span<const Argument> Slots::prepare(std::span<const Request> requests) {
  check(requests);
  for (const Request& request : requests) {
    Sequence& sequence = sequences_[request.slot];
    sequence.tables.resize(pools_.size());
    make_room(sequence, std::ssize(request.tokens));
  }
  describe(requests);
  std::ranges::transform(integers_, arguments_.begin(), &Integers::argument);
  for (const PagePool& pool : pools_) pool.pass(arguments_);
  if (has_sources_) {
    describe_sources(requests);
    std::ranges::transform(source_integers_, arguments_.end() - DecoderPorts::kSourcePorts,
                           &Integers::argument);
    source_pool_.pass(arguments_);
  }
  return arguments_;
}

void Slots::commit(std::span<const Request> requests) {
  for (const Request& request : requests) {
    auto& [tokens, tables, held_back, source] = sequences_.at(request.slot);
    for (size_t i = 0; i < pools_.size(); ++i) {
      auto& [pages, first] = tables[i];
      while (first < first_needed(pools_[i], std::ssize(tokens))) pools_[i].release(pages[first++]);
    }
    tokens.insert(tokens.end(), request.tokens.begin(), request.tokens.end());
  }
}

}  // namespace fw::saved
