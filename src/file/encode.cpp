#include <schema_generated.h>

#include <array>
#include <string_view>
#include <unordered_map>
#include <variant>

#include "file/description.h"

namespace fw::file {
namespace {

// Files hold these by number.
template <auto... Values>
constexpr bool kAreNumberedSo = [] {
  const std::array numbers{static_cast<int>(Values)...};
  for (size_t i = 0; i < numbers.size(); ++i)
    if (numbers[i] != static_cast<int>(i)) return false;
  return true;
}();

using Op = program::Formula::Op;
using program::Call;
using program::Check;
using program::Storage;
static_assert(kAreNumberedSo<Op::Constant, Op::Symbol, Op::Add, Op::Mul, Op::FloorDiv, Op::Mod,
                             Op::Min, Op::Max>);
static_assert(kAreNumberedSo<Storage::Input, Storage::Constant, Storage::Arena, Storage::Host>);
static_assert(kAreNumberedSo<Check::Kind::IndexInRange, Check::Kind::NonzeroDivisor>);
static_assert(kAreNumberedSo<Call::Kind::Host, Call::Kind::Branch, Call::Kind::Loop>);
static_assert(kAreNumberedSo<Failure::Invalid, Failure::Index, Failure::Assumption>);
static_assert(kAreNumberedSo<Feed::Kind::Argument, Feed::Kind::Stored, Feed::Kind::Seed>);

// `put` writes one thing, and returns what a table holds it by.
class Encoder {
 public:
  Encoded run(const Contents& c);

 private:
  template <typename T>
  using Offset = flatbuffers::Offset<T>;

  template <typename T>
  auto list(const std::vector<Offset<T>>& tables) {
    return out_.CreateVector(tables);
  }

  template <typename T>
  auto list(const std::vector<T>& structs) {
    return out_.CreateVectorOfStructs(structs);
  }

  template <typename Items>
  auto all(const Items& items) {
    std::vector<decltype(put(*items.begin()))> written;
    written.reserve(items.size());
    for (const auto& item : items) written.push_back(put(item));
    return list(written);
  }

  template <std::integral T>
  Offset<flatbuffers::Vector<T>> put(const std::vector<T>& numbers) {
    return out_.CreateVector(numbers);
  }

  template <typename Enum>
    requires std::is_enum_v<Enum>
  static uint8_t put(Enum value) {
    return static_cast<uint8_t>(value);
  }

  Offset<flatbuffers::String> put(const std::string& text) { return out_.CreateSharedString(text); }
  Offset<flatbuffers::String> put(DType dtype) { return put(std::string(to_string(dtype))); }

  // Programs for different CPUs have their constants in common, and often some code.
  schema::Range put(const std::vector<std::byte>& bytes) {
    const std::string_view key(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    const auto [entry, is_new] = offsets_.try_emplace(key, code_.size());
    if (is_new) code_.insert(code_.end(), bytes.begin(), bytes.end());
    return {entry->second, bytes.size()};
  }

  static schema::Formula put(const program::Formula& f) {
    return {f.constant, f.left, f.right, put(f.op)};
  }

  schema::Code put(const std::shared_ptr<const program::Code>& code) {
    return {put(code->image), code->entry};
  }

  Offset<schema::Dimension> put(const program::Dimension& d) {
    return schema::CreateDimension(out_, d.size, put(d.name), d.low, d.high);
  }

  Offset<schema::Buffer> put(const program::Buffer& b) {
    const schema::Range data = put(b.data);
    return schema::CreateBuffer(out_, put(b.storage), put(b.dtype), put(b.shape), put(b.strides),
                                b.offset, &data, put(b.name), b.is_written);
  }

  Offset<schema::Check> put(const program::Check& c) {
    return schema::CreateCheck(out_, put(c.kind), put(c.failure), c.extent, put(c.op),
                               put(c.at_line));
  }

  Offset<schema::Kernel> put(const program::Kernel& k) {
    return schema::CreateKernel(out_, k.code, put(k.buffers), put(k.sizes), k.tasks,
                                k.scratch_bytes, all(k.checks), k.label);
  }

  Offset<schema::Shown> put(const std::pair<std::string, program::SizeId>& shown) {
    return schema::CreateShown(out_, put(shown.first), shown.second);
  }

  auto put(const program::Launch& s) { return schema::CreateLaunch(out_, all(s.kernels)); }
  auto put(const program::Allocate& s) { return schema::CreateAllocate(out_, s.buffer); }
  auto put(const program::Release& s) { return schema::CreateRelease(out_, s.buffer); }
  auto put(const program::Bind& s) { return schema::CreateBind(out_, s.buffer, s.symbol); }

  auto put(const program::Reserve& s) {
    return schema::CreateReserve(out_, s.arena, s.bytes, put(s.buffers));
  }

  auto put(const program::Require& s) {
    return schema::CreateRequire(out_, s.holds, put(s.failure), put(s.message), all(s.shown),
                                 put(s.at_line));
  }

  auto put(const program::Call& s) {
    return schema::CreateCall(out_, put(s.kind), s.callee, s.condition, put(s.operands),
                              put(s.sizes), put(s.results), put(s.binds));
  }

  template <typename Action>
  Offset<schema::Step> step(Offset<Action> action, const std::vector<program::StepId>& after) {
    return schema::CreateStep(out_, schema::ActionTraits<Action>::enum_value, action.Union(),
                              put(after));
  }

  Offset<schema::Step> put(const program::Step& s) {
    return std::visit([&](const auto& action) { return step(put(action), s.after); }, s.action);
  }

  Offset<schema::Program> put(const program::Program& p) {
    return schema::CreateProgram(out_, put(p.target), all(p.features), all(p.sizes), all(p.buffers),
                                 all(p.code), all(p.steps), all(p.regions), all(p.dimensions),
                                 put(p.inputs), put(p.size_inputs), put(p.outputs),
                                 put(p.size_outputs));
  }

  Offset<schema::Port> put(const Port& p) {
    return schema::CreatePort(out_, put(p.name), put(p.dtype), all(p.shape));
  }

  Offset<schema::Stored> put(const Stored& s) {
    const schema::Range data(s.data.offset, s.data.bytes);
    return schema::CreateStored(out_, put(s.name), put(s.dtype), put(s.shape), put(s.strides),
                                &data, s.is_state);
  }

  static schema::Feed put(const Feed& f) { return {f.number, put(f.kind)}; }

  Offset<schema::Text> put(const std::pair<const std::string, std::string>& text) {
    return schema::CreateText(out_, put(text.first), put(text.second));
  }

  Offset<schema::Asset> put(const std::pair<const std::string, Range>& asset) {
    const schema::Range data(asset.second.offset, asset.second.bytes);
    return schema::CreateAsset(out_, put(asset.first), &data);
  }

  Offset<schema::Entry> put(const Entry& e) {
    return schema::CreateEntry(out_, put(e.name), all(e.programs), all(e.inputs), all(e.outputs),
                               all(e.feeds), put(e.size_feeds), put(e.python_signature));
  }

  flatbuffers::FlatBufferBuilder out_;
  std::vector<std::byte> code_;
  std::unordered_map<std::string_view, uint64_t> offsets_;
};

Encoded Encoder::run(const Contents& c) {
  out_.Finish(schema::CreateContents(out_, put(c.written_by), {}, {}, {}, all(c.stored), {}, {}, {},
                                     all(c.metadata), all(c.entries), all(c.assets)));
  const Bytes description = std::as_bytes(std::span(out_.GetBufferPointer(), out_.GetSize()));
  return {std::move(code_), {description.begin(), description.end()}};
}

}  // namespace

Encoded encode(const Contents& contents) { return Encoder().run(contents); }

}  // namespace fw::file
