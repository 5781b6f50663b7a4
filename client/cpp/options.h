#pragma once

#include <chrono>
#include <string>

namespace outboard {

// What is left empty comes from OUTBOARD_CA_FILE, OUTBOARD_CERT_FILE and so on. Any of the files
// turns TLS on for TCP.
struct ClientOptions {
  std::string ca_file = {};                   // The authority behind the server's certificate.
  std::string cert_file = {}, key_file = {};  // For mutual TLS.
  std::string token_file = {};
  std::chrono::duration<double> timeout = {};  // Of each call. Zero is none.
};

}  // namespace outboard
