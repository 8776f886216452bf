// Lets fmt print every fusewright type that has a to_string. The runtime must not include this:
// it links only the system's libraries.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string_view>

namespace fw {

template <typename T>
inline constexpr bool kIsTemplate = false;
template <template <typename...> typename T, typename... Arguments>
inline constexpr bool kIsTemplate<T<Arguments...>> = true;

// fmt's own types, all of them templates, would find fmt::to_string.
template <typename T>
concept Printable =
    !kIsTemplate<T> && requires(const T& value) { std::string_view(to_string(value)); };

}  // namespace fw

template <fw::Printable T>
struct fmt::formatter<T, char> : fmt::formatter<fmt::string_view> {
  template <typename Context>
  auto format(const T& value, Context& context) const {
    const auto text = to_string(value);
    return formatter<fmt::string_view>::format({text.data(), text.size()}, context);
  }
};
