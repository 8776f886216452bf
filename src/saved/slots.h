// A decoder's sequences: their tokens, and the pages that hold their keys and values.
//
// Copies share their pages until one of them writes to a page. A sliding window gives up the pages
// that it had left behind before a call, so the last call can always be undone.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "saved/page_pool.h"

namespace fw::saved {

struct Request {
  int64_t slot = 0;
  std::span<const int64_t> tokens;
  int64_t rows = 1;  // how many of the last tokens return logits
};

// Any number names a slot, which starts empty.
class Slots {
 public:
  explicit Slots(const DecoderPorts& ports);

  [[nodiscard]] std::span<const int64_t> tokens(int64_t slot) const;
  [[nodiscard]] int64_t source_length(int64_t slot) const {
    return sequences_.at(slot).source.length;
  }
  // False if the slot is shorter, or its window or its rope has left that length behind.
  [[nodiscard]] bool can_rewind(int64_t slot, int64_t length) const;
  void rewind(int64_t slot, int64_t length);
  void copy(int64_t source, int64_t target);
  void clear();
  // Empties the slot, and gives it a source: one row of the encoder's pages, of this length.
  void set_source(int64_t slot, std::span<const Argument> pages, int64_t row, int64_t length);

  // Takes the last tokens of the last call out of the slot, but keeps their keys and values until
  // it next changes.
  void hold_back(int64_t slot, int64_t count);
  // Puts the first of those back. False if there is none.
  bool reveal(int64_t slot);
  // If `calls` throws, the requests' slots are put back as they were, however many calls it made.
  void undo_on_error(std::span<const Request> requests, const std::function<void()>& calls);

  // Makes room for the tokens, and returns the program's arguments, which last until the next call.
  std::span<const Argument> prepare(std::span<const Request> requests);
  // After the program has run.
  void commit(std::span<const Request> requests);

 private:
  // A sequence's pages in one pool. Those before `first` have been given up.
  struct Table {
    std::vector<int64_t> pages;
    size_t first = 0;
  };

  // It never changes, so copies share it for good.
  struct Source {
    std::vector<int64_t> pages;
    int64_t length = 0;
  };

  struct Sequence {
    std::vector<int64_t> tokens;
    std::vector<Table> tables;  // for each pool
    std::vector<int64_t> held_back;
    Source source;
  };

  struct Integers {
    std::vector<int64_t> values;
    std::vector<int64_t> shape;

    [[nodiscard]] Argument argument() { return {values.data(), DType::I64, shape}; }
  };

  void check(std::span<const Request> requests) const;
  [[nodiscard]] Sequence copy_of(int64_t slot);
  void replace(int64_t slot, Sequence sequence);
  void release(const Sequence& sequence);
  void make_room(Sequence& sequence, int64_t more);
  void describe(std::span<const Request> requests);
  void describe_sources(std::span<const Request> requests);

  DecoderPorts ports_;
  bool has_sources_;
  std::vector<PagePool> pools_;
  PagePool source_pool_;
  std::map<int64_t, Sequence> sequences_;
  std::array<Integers, DecoderPorts::kFirstCache> integers_;
  std::array<Integers, DecoderPorts::kSourcePorts> source_integers_;
  std::vector<Argument> arguments_;
};

}  // namespace fw::saved
