// A bounded memo that forgets what was asked for longest ago.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <utility>

namespace fw {

struct CacheInfo {
  int64_t hits = 0;
  int64_t misses = 0;
  size_t capacity = 0;
  size_t size = 0;
};

template <typename Key, typename Value, typename Hash = std::hash<Key>>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : info_{.capacity = capacity} {}
  LruCache(const LruCache&) = delete;  // the list and the map point into each other
  LruCache& operator=(const LruCache&) = delete;

  std::optional<Value> find(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) {
      ++info_.misses;
      return std::nullopt;
    }
    ++info_.hits;
    order_.splice(order_.begin(), order_, found->second.place);
    return found->second.value;
  }

  // A key that is already there keeps its value.
  void insert(Key key, Value value) {
    const auto [entry, is_new] = entries_.try_emplace(std::move(key), Entry{std::move(value)});
    if (!is_new) return;
    entry->second.place = order_.insert(order_.begin(), &entry->first);
    if (entries_.size() <= info_.capacity) return;
    entries_.erase(entries_.find(*order_.back()));
    order_.pop_back();
  }

  Value get(const Key& key, const auto& compute) {
    if (std::optional<Value> found = find(key)) return *std::move(found);
    Value value = compute();
    insert(key, value);
    return value;
  }

  // The counts of hits and misses stay.
  void clear() {
    entries_.clear();
    order_.clear();
  }

  [[nodiscard]] CacheInfo info() const {
    return {info_.hits, info_.misses, info_.capacity, entries_.size()};
  }

 private:
  using Order = std::list<const Key*>;  // the latest first

  struct Entry {
    Value value;
    typename Order::iterator place;
  };

  CacheInfo info_;
  Order order_;
  std::unordered_map<Key, Entry, Hash> entries_;
};

}  // namespace fw
