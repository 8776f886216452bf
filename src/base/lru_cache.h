// A bounded memo that forgets what was asked for longest ago.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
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
  LruCache(const LruCache&) = delete;  // the index points into the list
  LruCache& operator=(const LruCache&) = delete;

  // `compute` must not use this cache.
  Value get(const Key& key, const auto& compute) {
    if (const auto found = index_.find(key); found != index_.end()) {
      ++info_.hits;
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->second;
    }
    ++info_.misses;
    Value value = compute();
    index_.emplace(key, entries_.emplace(entries_.begin(), key, value));
    if (entries_.size() > info_.capacity) {
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
    return value;
  }

  // The counts of hits and misses stay.
  void clear() {
    index_.clear();
    entries_.clear();
  }

  [[nodiscard]] CacheInfo info() const {
    return {info_.hits, info_.misses, info_.capacity, entries_.size()};
  }

 private:
  using Entries = std::list<std::pair<Key, Value>>;  // the latest first

  CacheInfo info_;
  Entries entries_;
  std::unordered_map<Key, typename Entries::iterator, Hash> index_;
};

}  // namespace fw
