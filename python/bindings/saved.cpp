// Describing and running .fw files.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <filesystem>

#include "array_host.h"
#include "base/cpu.h"
#include "handles.h"
#include "located_arrays.h"
#include "runtime/cores.h"
#include "runtime/workspace.h"
#include "saved/buffer_pool.h"
#include "saved/session.h"
#include "torch_host.h"

namespace fw::python {
namespace {

using file::Contents;
using file::Entry;
using file::Feed;
using file::Port;
using file::Stored;
using Path = std::filesystem::path;
using Integers = std::vector<int64_t>;

void encode(saved::Session& session, const Integers& slots, const Arrays& arrays,
            saved::BufferPool& pool, int threads) {
  session.encode(slots, arguments_of(arrays), {pool, *runtime::borrow_workspace(), threads});
}

nb::bytes asset(const saved::Model& model, const std::string& name) {
  model.require_unchanged();
  const file::Bytes data = model.data(model.contents().assets.at(name));
  nb::bytes copy(data.data(), data.size());
  model.require_unchanged();
  return copy;
}

nb::list run(saved::Session& session, size_t entry, const Arrays& arrays, int64_t seed,
             const nb::callable& allocator, int threads) {
  const std::vector<saved::Argument> arguments = arguments_of(arrays);
  ArrayHost host(allocator);
  runtime::Values results;
  {
    const nb::gil_scoped_release released;
    session.run(entry, arguments, seed, {host, *runtime::borrow_workspace(), threads}, results);
  }
  return to_list(results);
}

// For a model that draws no random numbers and changes no argument. None unless the arguments are
// tensors that can be taken as they are. With no number of `threads`, it takes PyTorch's.
nb::object run_as_given(saved::Session& session, size_t entry, const nb::tuple& tensors,
                        const Torch& torch, std::optional<int> threads) {
  std::vector<saved::Argument> arguments;
  arguments.reserve(tensors.size());
  for (const nb::handle object : tensors) {
    const std::optional<runtime::Tensor> tensor = torch.read_plain(object);
    if (!tensor || tensor->layout.dtype == DType::Opaque) return nb::none();
    arguments.push_back({tensor->memory.data, tensor->layout.dtype, tensor->layout.shape});
  }
  runtime::Values results;
  {
    const int team = threads ? *threads : torch.threads();
    CallHost host(torch, {}, {});
    session.run(entry, arguments, 0, {host, *runtime::borrow_workspace(), team}, results);
  }
  return to_list(results);
}

std::pair<uint32_t, Contents> read_file(const Path& path, bool check_weights) {
  const file::Mapping mapping(path);
  return file::blaming(path, [&] {
    file::Parsed parsed = file::parse(mapping.bytes(), check_weights);
    saved::validate(parsed.contents);
    saved::take_decoder_ports(parsed.contents);
    return std::pair(parsed.header.version, std::move(parsed.contents));
  });
}

void bind_program(nb::module_& module) {
  using program::Program;
  nb::class_<Program>(module, "Program")
      .def_ro("target", &Program::target)
      .def_ro("features", &Program::features)
      .def("runs_here", [](const Program& p) { return cpu_has_all(p.features); })
      .def("regions", [](const Program& p) { return p.regions; })
      .def("code_bytes",
           [](const Program& p) {
             std::vector<size_t> bytes;
             bytes.reserve(p.code.size());
             for (const auto& code : p.code) bytes.push_back(code->image.size());
             return bytes;
           })
      .def("dimensions", [](const Program& p) {
        nb::list all;
        for (const auto& d : p.dimensions) all.append(nb::make_tuple(d.name, d.low, d.high));
        return all;
      });
}

void bind_contents(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def(nb::new_([](std::string name, std::string_view dtype, std::vector<std::string> shape) {
        return Port{std::move(name), dtype_named(dtype), std::move(shape)};
      }))
      .def_ro("name", &Port::name)
      .def_prop_ro("dtype", [](const Port& port) { return to_string(port.dtype); })
      .def_ro("shape", &Port::shape);
  nb::class_<Stored>(module, "Stored")
      .def_ro("name", &Stored::name)
      .def_prop_ro("dtype", [](const Stored& stored) { return to_string(stored.dtype); })
      .def_ro("shape", &Stored::shape)
      .def_prop_ro("bytes", &file::bytes_of)
      .def_ro("is_state", &Stored::is_state);
  nb::enum_<Feed::Kind>(module, "FeedKind")
      .value("ARGUMENT", Feed::Kind::Argument)
      .value("STORED", Feed::Kind::Stored)
      .value("SEED", Feed::Kind::Seed);
  nb::class_<Feed>(module, "Feed").def_ro("kind", &Feed::kind).def_ro("number", &Feed::number);
  nb::class_<Entry>(module, "Entry")
      .def(nb::init<>())
      .def_rw("name", &Entry::name)
      .def_ro("programs", &Entry::programs)
      .def_rw("inputs", &Entry::inputs)
      .def_rw("outputs", &Entry::outputs)
      .def_ro("feeds", &Entry::feeds)
      .def_rw("size_feeds", &Entry::size_feeds)
      .def_rw("python_signature", &Entry::python_signature);
  nb::class_<file::Range>(module, "Range").def_ro("bytes", &file::Range::bytes);
  nb::class_<Contents>(module, "Contents")
      .def_ro("written_by", &Contents::written_by)
      .def_ro("entries", &Contents::entries)
      .def_ro("stored", &Contents::stored)
      .def_ro("metadata", &Contents::metadata)
      .def_ro("assets", &Contents::assets);
  module.attr("MAIN_ENTRY") = file::kMainEntry;
}

}  // namespace

void bind_saved(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  bind_program(module);
  bind_contents(module);
  nb::class_<saved::Model>(module, "Model")
      .def("changes", &saved::Model::changes)
      .def_prop_ro("is_decoder", [](const saved::Model& m) { return m.decoder().has_value(); })
      .def_prop_ro("contents", &saved::Model::contents)
      .def_prop_ro("target", [](const saved::Model& m) { return m.executable(0).program().target; })
      .def("asset", &asset);
  nb::class_<saved::Session>(module, "Session")
      .def(nb::init<std::shared_ptr<const saved::Model>>())
      .def(
          "copy", [](const saved::Session& session) { return session; }, Unlocked())
      .def("reset", &saved::Session::reset, Unlocked())
      .def("run", &run)
      .def("encode", &encode, Unlocked())
      .def("run_as_given", &run_as_given, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module
      .def(
          "load",
          [](const Path& path, bool check_weights) {
            return std::make_shared<saved::Model>(path, check_weights);
          },
          Unlocked())
      .def("read_file", &read_file, Unlocked())
      .def("usable_cores", &runtime::usable_cores);
  module.attr("MOST_THREADS") = runtime::kMostThreads;
}

}  // namespace fw::python
