// Writing .fw files.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "saving/file_builder.h"
#include "torch_host.h"
#include "without_gil.h"

namespace fw::python {
namespace {

// Python may keep it alive for long after a failure, so `close` removes a partial file at once.
class FileBuilder {
 public:
  FileBuilder(const std::filesystem::path& path, const Torch& torch)
      : builder_(std::in_place, path), torch_(&torch) {}

  void set_inputs(const nb::tuple& given, bool has_seed) {
    std::vector<saving::Source> sources;
    for (const nb::handle source : given) {
      if (nb::isinstance<nb::int_>(source)) {
        sources.emplace_back(nb::cast<uint32_t>(source));
        continue;
      }
      auto [name, tensor, order, is_state] =
          nb::cast<std::tuple<std::string, nb::object, std::vector<size_t>, bool>>(source);
      sources.emplace_back(
          saving::Weight{std::move(name), torch_->read(tensor), std::move(order), is_state});
    }
    without_gil([&] { builder_.value().set_inputs(sources, has_seed); });
    sources_.append(given);
  }

  [[nodiscard]] nb::dict frozen_inputs() const {
    const auto found = without_gil([&] { return builder_.value().frozen_inputs(); });
    nb::dict dtypes;
    for (const auto& [number, dtype] : found) dtypes[nb::int_(number)] = to_string(dtype);
    return dtypes;
  }

  void add_entry(const file::Entry& entry,
                 const std::vector<const compiler::Compilation*>& compilations,
                 const std::optional<compiler::DiskCache>& cache) {
    TorchHost host(*torch_, {}, {});
    const int threads = torch_->threads();
    without_gil([&] { builder_.value().add_entry(entry, compilations, cache, host, threads); });
  }

  void add_asset(const std::string& name, const nb::bytes& data) {
    builder_.value().add_asset(name, {static_cast<const std::byte*>(data.data()), data.size()});
  }

  void finish(const std::string& written_by, const std::map<std::string, std::string>& metadata) {
    without_gil([&] { builder_.value().finish(written_by, metadata); });
  }

  void close() {
    builder_.reset();
    sources_.clear();
  }

 private:
  std::optional<saving::FileBuilder> builder_;
  const Torch* torch_;
  nb::list sources_;  // keeps the weights alive
};

}  // namespace

void bind_saving(nb::module_& module) {
  nb::class_<FileBuilder>(module, "FileBuilder")
      .def(nb::init<const std::filesystem::path&, const Torch&>(), nb::keep_alive<1, 3>())
      .def("set_inputs", &FileBuilder::set_inputs)
      .def("frozen_inputs", &FileBuilder::frozen_inputs)
      .def("add_entry", &FileBuilder::add_entry, nb::arg(), nb::arg(), nb::arg().none())
      .def("add_asset", &FileBuilder::add_asset)
      .def("finish", &FileBuilder::finish)
      .def("close", &FileBuilder::close);
  module.def("best_first", &saving::best_first);
}

}  // namespace fw::python
