// The users' operators that calls can name. Thread-safe.
//
// An edit never changes an operator: it publishes another in its place. The earlier one stays in
// memory, since plans and CUDA graphs may refer to it. Whoever publishes sees to it that no caller
// goes on using those plans.
#pragma once

#include <functional>
#include <string_view>

#include "kernels/core/operator.h"
#include "kernels/core/signature.h"

namespace outboard::user_ops {

struct Folder;
class UserOperator;

// Throws to prevent that this operator is replaced or removed. Nothing is found meanwhile.
using Veto = std::function<void(const UserOperator&)>;

// The folder's operators take the place of its earlier ones, and of any others with their names.
void Publish(const Folder& folder, const Veto& veto = [](const UserOperator&) {});

// Null if there is none. It lasts as long as the process.
std::shared_ptr<const UserOperator> FindPublished(std::string_view name_in_calls);
Names PublishedNames();
// By its plain name. A broken operator counts, so that no other answers in its place.
bool IsInAFolder(std::string_view name);

// The same for planning. Null if there is none.
const Operator* FindOperator(std::string_view name_in_calls);

}  // namespace outboard::user_ops
