#include "gradus/server/rpc/security/tokens.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "gradus/server/session/session_table.h"

namespace gradus::rpc {

absl::StatusOr<Tokens> Tokens::Parse(const std::string& text) {
  Tokens tokens;
  int number = 0;
  for (const auto line : absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    ++number;
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    // The characters of RFC 6750, so that "token,tenant" is not taken for one token.
    const bool well_formed = std::ranges::all_of(
        words[0], [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("-._~+/=", c); });
    if (!well_formed || words.size() > 2 ||
        (words.size() == 2 && !session::IsPlainName(words[1]))) {
      return core::Error(core::kBadSetting,
                         "line {} must be a token of letters, digits and -._~+/=, then optionally "
                         "a space and a tenant of letters, digits and -._",
                         number);
    }
    const std::string tenant = words.size() == 1 || words[1] == "default" ? "" : words[1];
    if (tokens.TenantOf("Bearer " + words[0]).value_or(tenant) != tenant) {
      return core::Error(core::kBadSetting, "line {} gives a second tenant to an earlier token",
                         number);
    }
    tokens.tenants_.emplace_back(HashOf(words[0]), tenant);
  }
  if (tokens.tenants_.empty()) return core::Error(core::kBadSetting, "it has no tokens");
  return tokens;
}

std::optional<std::string> Tokens::TenantOf(std::string_view authorization) const {
  constexpr absl::string_view kScheme = "bearer ";
  if (!absl::StartsWithIgnoreCase({authorization.data(), authorization.size()}, kScheme))
    return std::nullopt;
  const Hash offered = HashOf(authorization.substr(kScheme.size()));
  const std::string* found = nullptr;
  for (const auto& [hash, tenant] : tenants_) {
    if (CRYPTO_memcmp(hash.data(), offered.data(), hash.size()) == 0) found = &tenant;
  }
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

Tokens::Hash Tokens::HashOf(std::string_view token) {
  Hash hash{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), hash.data());
  return hash;
}

}  // namespace gradus::rpc
