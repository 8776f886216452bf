#include "graph/scanner.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/format.h"

namespace fw::graph {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool in_word(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}
bool in_literal(char c) { return in_word(c) || c == '-' || c == '+' || c == '.'; }

std::string_view prefix(std::string_view text, bool (*belongs)(char)) {
  return {text.begin(), std::ranges::find_if_not(text, belongs)};
}

}  // namespace

bool Scanner::at_integer() const {
  return !prefix(rest().substr(at("-") ? 1 : 0), is_digit).empty();
}

bool Scanner::at(std::string_view token) const {
  return in_word(token.front()) ? prefix(rest(), in_word) == token : rest().starts_with(token);
}

bool Scanner::accept(std::string_view token) {
  const bool found = at(token);
  if (found) advance(token.size());
  return found;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) fail_expecting(fmt::format("'{}'", token));
}

std::string_view Scanner::word() { return take_while(in_word, "a name"); }

std::string_view Scanner::literal() { return take_while(in_literal, "a value"); }

int64_t Scanner::integer() {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(rest().begin(), rest().end(), value);
  if (error != std::errc()) fail_expecting("a 64-bit integer");
  advance(end - rest().begin());
  return value;
}

std::string Scanner::quoted() {
  if (!at("\"")) fail_expecting("a string");
  const std::string_view text = rest();
  std::string content;
  for (size_t i = 1; i < text.size(); ++i) {
    if (text[i] == '"') {
      advance(i + 1);
      return content;
    }
    const bool escaped = text[i] == '\\' && i + 1 < text.size();
    if (escaped) ++i;
    content += escaped && text[i] == 'n' ? '\n' : text[i];
  }
  throw InvalidInput("the string never ends");
}

std::string Scanner::line_and_column() const {
  const std::string_view before = text_.substr(0, position_);
  const size_t line_start = before.rfind('\n') + 1;
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1,
                     position_ - line_start + 1);
}

void Scanner::fail_expecting(std::string_view what) const {
  if (at_end()) throw InvalidInput(fmt::format("expected {}, but the text ends", what));
  // Only ASCII is quoted: part of a longer character would not be valid text.
  const std::string_view found = prefix(rest(), [](char c) { return c > ' ' && c <= '~'; });
  throw InvalidInput(fmt::format("expected {}, found '{}'", what, found.substr(0, 20)));
}

std::string_view Scanner::take_while(bool (*belongs)(char), std::string_view what) {
  const std::string_view token = prefix(rest(), belongs);
  if (token.empty()) fail_expecting(what);
  advance(token.size());
  return token;
}

void Scanner::advance(size_t length) {
  position_ += length;
  while (true) {
    position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size());
    if (!at("#")) return;
    position_ = std::min(text_.find('\n', position_), text_.size());
  }
}

}  // namespace fw::graph
