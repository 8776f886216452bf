// Where in the user's program a node came from.
#pragma once

#include <memory>
#include <string>

namespace fw {

struct SourceLine {
  std::string op;  // as the user's framework names it: "aten.embedding.default"
  std::string file;
  int line = 0;
  std::string function;
  std::string code;

  bool operator==(const SourceLine&) const = default;
};

// Null when unknown. Shared, because one user op becomes several nodes.
using Location = std::shared_ptr<const SourceLine>;

// "model.py:42, in forward: return h @ self.w_out"
inline std::string to_string(const SourceLine& source) {
  std::string text = source.file + ":" + std::to_string(source.line);
  if (!source.function.empty()) text += ", in " + source.function;
  if (!source.code.empty()) text += ": " + source.code;
  return text;
}

// Only the file's base name and the line's number, for a program that its author may publish.
inline Location without_source(const Location& location) {
  if (!location) return nullptr;
  const std::string name = location->file.substr(location->file.find_last_of("/\\") + 1);
  return std::make_shared<const SourceLine>(SourceLine{location->op, name, location->line});
}

// The last line of an error message, with its line break; empty if the place is unknown.
inline std::string at_line(const Location& location) {
  return location && !location->file.empty() ? "\n  at " + to_string(*location) : "";
}

}  // namespace fw
