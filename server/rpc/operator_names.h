// What an operator's name means to a caller.
//
// Within the server, a user's operator is "ops.NAME" if a built-in one has its name. But programs
// that are older than that built-in one call the user's by NAME, and must go on reaching it.
#pragma once

#include <string>

#include "outboard/v1/service.pb.h"

namespace outboard::server {

// The server's own name for the operator that a caller's `name` means.
std::string NameMeant(const std::string& name, bool prefer_built_in);

inline std::string NameMeant(const v1::Call& call) {
  return NameMeant(call.operator_(), call.prefer_built_in());
}

}  // namespace outboard::server
