#include "kernel/matrices.h"

#include "kernel/dots.h"

namespace fw::kernel {

using enum DType;

Matrices::Matrices(Builder& kb) : kb_(&kb) {
  if (!kb.features().is_emulated) return;
  emulated_ = kb.scratch(I32, kMatrixRegisters * kMatrixSide * kMatrixSide);
}

void Matrices::with(Builder& kb, const std::function<void(const Matrices&)>& body) {
  if (!kb.features().is_emulated) kb.emit(Op::MatrixClaim, {}, {});
  body(Matrices(kb));
  if (!kb.features().is_emulated) kb.emit(Op::MatrixRelease, {}, {});
}

Pointer Matrices::row_of(int matrix, Expr row, DType dtype) const {
  return {emulated_.value().base, dtype, (matrix * kMatrixSide + row) * kMatrixSide};
}

void Matrices::zero(int matrix) const {
  if (!emulated_) {
    kb_->emit(Op::MatrixZero, {}, {}, 0, {matrix});
    return;
  }
  kb_->loop(kMatrixSide, [&](Expr i) {
    kb_->store_vector(row_of(matrix, i, I32), splat(kb_->bits(I32, 0), kMatrixSide));
  });
}

void Matrices::load(int matrix, const Pointer& source, Expr pitch) const {
  move(Op::MatrixLoad, matrix, source, pitch);
}

void Matrices::stream(int matrix, const Pointer& source, Expr pitch) const {
  move(Op::MatrixStream, matrix, source, pitch);
}

void Matrices::store(const Pointer& destination, Expr pitch, int matrix) const {
  move(Op::MatrixStore, matrix, destination, pitch);
}

void Matrices::move(Op op, int matrix, const Pointer& place, Expr pitch) const {
  if (!emulated_) {
    const Value bytes = kb_->index(pitch * size_of(place.dtype));
    kb_->emit(op, {}, {kb_->address(place), bytes}, 0, {matrix});
    return;
  }
  kb_->loop(kMatrixSide, [&](Expr i) {
    Pointer from = place + i * pitch;
    Pointer to = row_of(matrix, i, place.dtype);
    if (op == Op::MatrixStore) std::swap(from, to);
    kb_->store_vector(to, kb_->load_vector(from, kMatrixSide));
  });
}

void Matrices::dot(int sums, Factor left, Factor right) const {
  const bool is_float = left.dtype == BF16;
  if (!emulated_) {
    const int signs = (left.dtype == I8 ? 2 : 0) + (right.dtype == I8 ? 1 : 0);
    kb_->emit(is_float ? Op::MatrixFloats : Op::MatrixBytes, {}, {}, signs,
              {sums, left.matrix, right.matrix});
    return;
  }
  // AMX sums the even and the odd terms apart, from zero, before it adds them to the register.
  kb_->loop(kMatrixSide, [&](Expr i) {
    const Pointer row = row_of(sums, i, is_float ? F32 : I32);
    const auto halves = kb_->variables(2, splat(kb_->constant(row.dtype, 0), kMatrixSide));
    kb_->loop(kMatrixSide, [&](Expr k) {
      const Value a = kb_->load(row_of(left.matrix, i, I32) + k);
      const Value b = kb_->load_vector(row_of(right.matrix, k, I32), kMatrixSide);
      for (int n = 0; n < 4 / size_of(left.dtype); ++n) {
        const Variable half = halves[n % 2];
        kb_->set(half, add_term(a, left.dtype, b, right.dtype, n, kb_->get(half)));
      }
    });
    const auto add = [&](Value x, Value y) { return is_float ? flushed(x + y) : x + y; };
    const Value products = add(kb_->get(halves[0]), kb_->get(halves[1]));
    kb_->store_vector(row, add(kb_->load_vector(row, kMatrixSide), products));
  });
}

}  // namespace fw::kernel
