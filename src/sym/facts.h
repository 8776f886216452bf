// What is known of some symbols beyond their own bounds, and the answers that follow from it.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <variant>

#include "base/lru_cache.h"
#include "sym/condition.h"
#include "sym/expr.h"

namespace fw::sym {

// True and False are never wrong. Unknown may be said of what a longer search would settle.
enum class Truth : std::uint8_t { False, True, Unknown };

class Knowledge;

// For one thread at a time: even a query changes the cache.
class Facts {
 public:
  static constexpr size_t kDefaultCacheSize = 4096;

  explicit Facts(size_t cache_size = kDefaultCacheSize);
  ~Facts();

  // An equality replaces the symbol that was introduced last, so that no size comes to depend on a
  // later one. A symbol that is first met in a fact is introduced there.
  void introduce(Expr symbol);
  // Throws InvalidInput, and learns nothing, if it is seen to contradict what is known.
  void assume(Condition fact);

  Truth decide(Condition question);
  Interval range(Expr e);
  // An expression with the same value wherever the facts hold.
  Expr simplify(Expr e);

  // Each query is one hit or one miss. Learning something new clears the cache.
  [[nodiscard]] CacheInfo cache_info() const { return cache_.info(); }
  void cache_clear() { cache_.clear(); }

 private:
  using Answer = std::variant<Truth, Interval, Expr>;
  using Query = std::pair<const void*, size_t>;  // an interned node, and which kind of Answer

  struct QueryHash {
    size_t operator()(const Query& q) const { return std::hash<const void*>()(q.first) + q.second; }
  };

  template <typename T>
  T remember(const void* subject, const auto& compute);

  std::unique_ptr<Knowledge> knowledge_;
  LruCache<Query, Answer, QueryHash> cache_;
};

}  // namespace fw::sym
