#include "compiler/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>
#include <vector>

#include "file/reader.h"
#include "file/writer.h"

namespace fw::compiler {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".fw-cached";
// Listing the folder takes a while, so a process does it only when it has added this share of the
// limit, and leaves that much room.
constexpr uint64_t kShare = 16;

fs::path path_of(const DiskCache& cache, const std::string& key) {
  return cache.folder / (key + std::string(kSuffix));
}

bool is_due_for_trimming(const DiskCache& cache, uint64_t added) {
  static std::mutex mutex;
  static auto* const since_last = new std::map<fs::path, uint64_t>;  // a thread may outlive main
  const std::scoped_lock lock(mutex);
  const auto [entry, is_first] = since_last->try_emplace(cache.folder);
  entry->second += added;
  if (!is_first && entry->second <= cache.most_bytes / kShare) return false;
  entry->second = 0;
  return true;
}

// The folder may hold other things, and a process that was killed leaves its partial file.
void trim(const DiskCache& cache) {
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(cache.folder)) {
    const fs::path suffix = entry.path().extension();
    if (suffix != kSuffix && suffix != file::Replacement::kSuffix) continue;
    std::error_code gone;
    const uint64_t bytes = entry.file_size(gone);
    const auto time = gone ? fs::file_time_type() : entry.last_write_time(gone);
    const bool may_be_in_use =
        suffix != kSuffix && fs::file_time_type::clock::now() - time < std::chrono::hours(1);
    if (!gone && !may_be_in_use) entries.emplace_back(time, bytes, entry.path());
  }
  std::ranges::sort(entries, std::greater());
  uint64_t total = 0;
  for (const auto& [time, bytes, path] : entries) {
    total += bytes;
    std::error_code gone;
    if (total > cache.most_bytes - (cache.most_bytes / kShare)) fs::remove(path, gone);
  }
}

void make_private(const fs::path& folder) {
  if (folder.empty() || fs::exists(folder)) return;
  make_private(folder.parent_path());
  mkdir(folder.c_str(), S_IRWXU);  // if it fails, so does what follows
}

}  // namespace

std::optional<program::Program> DiskCache::find(const std::string& key) const {
  const fs::path path = path_of(*this, key);
  try {
    const file::Mapping mapping(path);
    if (!mapping.is_own()) return std::nullopt;
    file::Contents contents = file::parse(mapping.bytes(), true).contents;
    if (contents.metadata["key"] != key) return std::nullopt;
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return std::move(contents.entries.front().programs.front());
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::insert(const std::string& key, const program::Program& program) const {
  const fs::path path = path_of(*this, key);
  try {
    make_private(folder);
    fs::remove(path);  // one that `find` passed over would hand on its permissions
    file::Writer writer(path, file::Writer::Purpose::Caching);
    writer.finish({.entries = {{.programs = {program}}}, .metadata = {{"key", key}}});
    if (is_due_for_trimming(*this, fs::file_size(path))) trim(*this);
  } catch (const std::runtime_error&) {  // ours, or the file system's
    return;
  }
}

}  // namespace fw::compiler
