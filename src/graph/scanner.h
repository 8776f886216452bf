// The tokens of the text form. Space and # comments may stand between any two.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fw::graph {

// Every method that reads throws InvalidInput if the text holds something else.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) { advance(0); }

  [[nodiscard]] bool at_end() const { return position_ == text_.size(); }
  [[nodiscard]] bool at_integer() const;
  // A token that is a word matches only a whole word.
  [[nodiscard]] bool at(std::string_view token) const;
  bool accept(std::string_view token);
  void expect(std::string_view token);

  std::string_view word();     // letters, digits and underscores
  std::string_view literal();  // a word that may hold signs and points too: "-1.5e+10"
  int64_t integer();
  std::string quoted();

  // An error is reported at the scanner's position, so going back to a token blames it.
  [[nodiscard]] size_t position() const { return position_; }
  void rewind(size_t position) { position_ = position; }
  [[nodiscard]] std::string line_and_column() const;

  [[noreturn]] void fail_expecting(std::string_view what) const;

 private:
  [[nodiscard]] std::string_view rest() const { return text_.substr(position_); }
  std::string_view take_while(bool (*belongs)(char), std::string_view what);
  void advance(size_t length);

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace fw::graph
