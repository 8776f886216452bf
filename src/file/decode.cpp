#include <schema_generated.h>

#include <type_traits>

#include "base/cpu.h"
#include "base/error.h"
#include "file/description.h"

namespace fw::file {
namespace {

// Regions nest through tables, and nothing else nests.
constexpr flatbuffers::uoffset_t kDeepestTable = 256;

template <typename Enum>
Enum one_of(uint8_t number, Enum last) {
  if (number > static_cast<uint8_t>(last)) throw InvalidInput("it has an unknown enumerator");
  return static_cast<Enum>(number);
}

DType dtype_of(const flatbuffers::String* name) {
  if (const auto dtype = parse_dtype(name->string_view())) return *dtype;
  throw InvalidInput("it has an unknown dtype");
}

Failure failure_of(uint8_t number) { return one_of(number, Failure::Assumption); }

// For the fields that only some versions have.
template <typename T>
const T* present(const T* field) {
  if (field == nullptr) throw InvalidInput("its description lacks a field");
  return field;
}

// `get` reads one thing. The verifier has seen to it that no pointer is out of bounds, and that no
// required one is null.
class Decoder {
 public:
  Decoder(Bytes code, Programs wanted) : code_(code), wanted_(wanted) {}

  [[nodiscard]] Contents run(const schema::Contents& c) const;

 private:
  template <typename T>
  auto all(const flatbuffers::Vector<T>* list) const {
    const flatbuffers::Vector<T>& items = *present(list);
    // The verifier checks the alignment of a vector's length, but not of its elements.
    using Element = std::remove_pointer_t<T>;
    if (items.size() != 0 && reinterpret_cast<uintptr_t>(items.Data()) % alignof(Element) != 0)
      throw InvalidInput("it has a misaligned list");
    std::vector<decltype(get(items[0]))> read;
    read.reserve(items.size());
    for (const auto item : items) read.push_back(get(item));
    return read;
  }

  static auto get(std::integral auto number) { return number; }
  static std::string get(const flatbuffers::String* text) { return present(text)->str(); }

  [[nodiscard]] std::vector<std::byte> get(const schema::Range* range) const {
    const Bytes bytes = part_of(code_, {range->offset(), range->bytes()});
    return {bytes.begin(), bytes.end()};
  }

  static program::Formula get(const schema::Formula* f) {
    return {one_of(f->op(), program::Formula::Op::Max), f->constant(), f->left(), f->right()};
  }

  std::shared_ptr<const program::Code> get(const schema::Code* code) const {
    return std::make_shared<program::Code>(program::Code{get(&code->image()), code->entry()});
  }

  static program::Dimension get(const schema::Dimension* d) {
    return {d->size(), get(d->name()), d->low(), d->high()};
  }

  program::Buffer get(const schema::Buffer* b) const {
    return {one_of(b->storage(), program::Storage::Host),
            dtype_of(b->dtype()),
            all(b->shape()),
            all(b->strides()),
            b->offset(),
            get(b->data()),
            get(b->name()),
            b->is_written()};
  }

  static program::Check get(const schema::Check* c) {
    return {one_of(c->kind(), program::Check::Kind::NonzeroDivisor), failure_of(c->failure()),
            c->extent(), get(c->op()), get(c->at_line())};
  }

  program::Kernel get(const schema::Kernel* k) const {
    return {k->code(),          all(k->buffers()), all(k->sizes()), k->tasks(),
            k->scratch_bytes(), all(k->checks()),  k->label()};
  }

  static std::pair<std::string, program::SizeId> get(const schema::Shown* shown) {
    return {get(shown->name()), shown->size()};
  }

  [[nodiscard]] decltype(program::Step::action) action(const schema::Step& step) const {
    if (const auto* s = step.action_as_Launch()) return program::Launch{all(s->kernels())};
    if (const auto* s = step.action_as_Allocate()) return program::Allocate{s->buffer()};
    if (const auto* s = step.action_as_Release()) return program::Release{s->buffer()};
    if (const auto* s = step.action_as_Bind()) return program::Bind{s->buffer(), s->symbol()};
    if (const auto* s = step.action_as_Reserve())
      return program::Reserve{s->arena(), s->bytes(), all(s->buffers())};
    if (const auto* s = step.action_as_Require()) {
      return program::Require{s->holds(), failure_of(s->failure()), get(s->message()),
                              all(s->shown()), get(s->at_line())};
    }
    if (const auto* s = step.action_as_Call()) {
      return program::Call{one_of(s->kind(), program::Call::Kind::Loop),
                           s->callee(),
                           s->condition(),
                           all(s->operands()),
                           all(s->sizes()),
                           all(s->results()),
                           all(s->binds())};
    }
    throw InvalidInput("it has an unknown kind of step");
  }

  program::Step get(const schema::Step* s) const { return {action(*s), all(s->after())}; }

  program::Program get(const schema::Program* p) const {
    return {get(p->target()), all(p->features()),    all(p->sizes()),   all(p->buffers()),
            all(p->code()),   all(p->steps()),       all(p->regions()), all(p->dimensions()),
            all(p->inputs()), all(p->size_inputs()), all(p->outputs()), all(p->size_outputs())};
  }

  Port get(const schema::Port* p) const {
    return {get(p->name()), dtype_of(p->dtype()), all(p->shape())};
  }

  Stored get(const schema::Stored* s) const {
    return {get(s->name()),
            dtype_of(s->dtype()),
            all(s->shape()),
            all(s->strides()),
            {s->data()->offset(), s->data()->bytes()},
            s->is_state()};
  }

  static Feed get(const schema::Feed* f) {
    return {one_of(f->kind(), Feed::Kind::Seed), f->number()};
  }

  static std::pair<std::string, std::string> get(const schema::Text* text) {
    return {get(text->key()), get(text->value())};
  }

  static std::pair<std::string, Range> get(const schema::Asset* asset) {
    return {get(asset->name()), {asset->data()->offset(), asset->data()->bytes()}};
  }

  [[nodiscard]] std::vector<program::Program> programs_of(const auto& table) const {
    for (const schema::Program* each : *present(table.programs())) {
      if (wanted_ == Programs::BestForThisCpu && cpu_has_all(all(each->features())))
        return {get(each)};
    }
    return all(table.programs());
  }

  // The table is an Entry, or the Contents of version 1.
  [[nodiscard]] Entry entry_in(const auto& table, std::string name) const {
    return {std::move(name),
            programs_of(table),
            all(table.inputs()),
            all(table.outputs()),
            all(table.feeds()),
            all(table.size_feeds()),
            get(table.python_signature())};
  }

  Entry get(const schema::Entry* entry) const { return entry_in(*entry, get(entry->name())); }

  Bytes code_;
  Programs wanted_;
};

Contents Decoder::run(const schema::Contents& c) const {
  Contents contents{.written_by = get(c.written_by()), .stored = all(c.stored())};
  for (auto& text : all(c.metadata())) contents.metadata.insert(std::move(text));
  if (c.entries() == nullptr) {
    contents.entries.push_back(entry_in(c, kMainEntry));
    return contents;
  }
  contents.entries = all(c.entries());
  for (auto& asset : all(c.assets())) contents.assets.insert(std::move(asset));
  return contents;
}

}  // namespace

Bytes part_of(Bytes section, Range range) {
  if (range.offset > section.size() || range.bytes > section.size() - range.offset)
    throw InvalidInput("it points past the end of a section");
  return section.subspan(range.offset, range.bytes);
}

Contents decode(Bytes code, Bytes description, Programs wanted) {
  const auto* start = reinterpret_cast<const uint8_t*>(description.data());
  if (description.size() < FLATBUFFERS_MAX_BUFFER_SIZE) {
    // There cannot be more tables than this, unless some are reached twice.
    flatbuffers::Verifier verifier(start, description.size(), kDeepestTable, description.size());
    if (schema::VerifyContentsBuffer(verifier))
      return Decoder(code, wanted).run(*schema::GetContents(start));
  }
  throw InvalidInput("its description is malformed");
}

}  // namespace fw::file
