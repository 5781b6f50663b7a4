// A folder of users' operators: a NAME.toml and a NAME.cu for each.
#pragma once

#include "kernels/user_ops/user_operator.h"

namespace outboard::user_ops {

struct Folder {
  // Reads it. An operator that is published and has not been edited is kept, with its code. Throws
  // only if the folder cannot be listed.
  Folder(const std::string& path, bool has_gpu);

  // As in sm_90. It starts threads of its own, so that no call waits behind it.
  void Compile(int architecture, int threads);
  // Moves an operator among the broken ones, and with it those whose gradient it is.
  void Reject(std::string name, const std::string& problem);

  std::string path;
  ByName<std::shared_ptr<const UserOperator>> operators;
  ByName<std::string> broken;  // What is wrong with each, starting with the file.

 private:
  void Add(const std::string& name, const ByName<std::string>& sources, bool has_gpu);
};

// What `outboard check` says, in whole lines.
struct Report {
  std::string working, problems;
};

// Compiles a folder, without a GPU.
Report Check(const std::string& path, int architecture, int threads);

}  // namespace outboard::user_ops
