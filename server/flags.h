#pragma once

#include <optional>
#include <string>
#include <variant>

#include "gradus/server/session/session_table.h"

namespace gradus::server {

struct Flags {
  std::string listen = "127.0.0.1:50051";
  std::string data;
  std::string postgres;
  std::optional<std::string> attach;
  std::string backup;
  std::string salvage;
  bool check = false;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  std::string tokens;
  std::string allow_group;
  bool insecure = false;
  std::string health;
  std::string metrics;
  std::string log_level = "info";
  std::string log_format = "text";
  int threads = 1;
  int drain_seconds = 0;
  session::Limits limits;
};

// Takes each flag from the command line, or else from its GRADUS_* variable, or else from the TOML
// file of --config. If it has printed help or an error, it gives an exit code instead.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace gradus::server
