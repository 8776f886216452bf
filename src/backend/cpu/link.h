// An object file to bytes that run at any page-aligned address.
#pragma once

#include <string_view>

#include "program/program.h"

namespace fw::backend {

// Throws InternalError if the object imports a symbol.
program::Code link(std::string_view object, std::string_view entry);

}  // namespace fw::backend
