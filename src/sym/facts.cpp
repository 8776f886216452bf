#include "sym/facts.h"

#include "base/error.h"
#include "base/format.h"
#include "sym/knowledge.h"

namespace fw::sym {

Facts::Facts(size_t cache_size) : knowledge_(std::make_unique<Knowledge>()), cache_(cache_size) {}

Facts::~Facts() = default;

void Facts::introduce(Expr symbol) { knowledge_->introduce(symbol); }

void Facts::assume(Condition fact) {
  const Truth truth = knowledge_->decide(fact);
  if (truth == Truth::True) return;
  Knowledge more = *knowledge_;
  if (truth == Truth::False || !more.learn(fact)) {
    throw InvalidInput(fmt::format("{} contradicts what is already known", fact));
  }
  *knowledge_ = std::move(more);
  cache_.clear();
}

template <typename T>
T Facts::remember(const void* subject, const auto& compute) {
  return std::get<T>(cache_.get({subject, Answer(T()).index()}, compute));
}

Truth Facts::decide(Condition question) {
  return remember<Truth>(&question.node(), [&] { return knowledge_->decide(question); });
}

Interval Facts::range(Expr e) {
  return remember<Interval>(&e.node(), [&] {
    return intersect(knowledge_->range(e), knowledge_->range(knowledge_->simplify(e)));
  });
}

Expr Facts::simplify(Expr e) {
  return remember<Expr>(&e.node(), [&] { return knowledge_->simplify(e); });
}

}  // namespace fw::sym
