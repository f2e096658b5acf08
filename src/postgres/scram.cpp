#include "postgres/scram.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <re2/re2.h>

#include <algorithm>
#include <functional>

namespace precis::postgres {
namespace {

constexpr int kIterations = 4096;
constexpr std::string_view kUnbound = "SCRAM-SHA-256";
constexpr std::string_view kBound = "SCRAM-SHA-256-PLUS";
enum Request : std::uint8_t { Mechanisms = 10, Challenge = 11, Outcome = 12 };

const unsigned char* octets(std::string_view bytes) { return reinterpret_cast<const unsigned char*>(bytes.data()); }

template <class Fill>
std::string made_by_openssl(std::size_t size, Fill fill) {
  std::string bytes(size, '\0');
  if (!fill(reinterpret_cast<unsigned char*>(bytes.data()))) refuse(state::kSystem, "OpenSSL failed");
  return bytes;
}

std::string hmac(std::string_view key, std::string_view text) {
  return made_by_openssl(SHA256_DIGEST_LENGTH, [&](unsigned char* out) {
    return HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), octets(text), text.size(), out, nullptr);
  });
}

std::string sha256(std::string_view text) {
  return made_by_openssl(SHA256_DIGEST_LENGTH,
                         [&](unsigned char* out) { return SHA256(octets(text), text.size(), out); });
}

void require_scram(bool condition) {
  if (!condition) refuse(state::kProtocolViolation, "the client's SCRAM-SHA-256 message is malformed");
}

void request(Wire& wire, Request kind, std::string_view data) {
  std::string body;
  put<std::int32_t>(body, static_cast<int>(kind));
  wire.send('R', body.append(data));
}

std::string answer_to(Wire& wire, Request kind, std::string_view data) {
  request(wire, kind, data);
  wire.flush();
  Message answer = wire.receive_short();
  require_scram(answer.type == 'p');
  return std::move(answer.body);
}

}  // namespace

std::string random_bytes(std::size_t count) {
  return made_by_openssl(count, [&](unsigned char* out) { return RAND_bytes(out, static_cast<int>(count)) == 1; });
}

Scram::Scram(std::string_view password) : salt_(random_bytes(16)) {
  const std::string salted = made_by_openssl(SHA256_DIGEST_LENGTH, [&](unsigned char* out) {
    return PKCS5_PBKDF2_HMAC(password.data(), static_cast<int>(password.size()), octets(salt_),
                             static_cast<int>(salt_.size()), kIterations, EVP_sha256(), SHA256_DIGEST_LENGTH, out) == 1;
  });
  stored_key_ = sha256(hmac(salted, "Client Key"));
  server_key_ = hmac(salted, "Server Key");
}

void Scram::authenticate(Wire& wire, std::string_view certificate_hash) const {
  const bool can_bind = !certificate_hash.empty();
  std::string offered;
  if (can_bind) put_text(offered, kBound);
  put_text(offered, kUnbound);
  const std::string opening = answer_to(wire, Mechanisms, offered + '\0');

  static const RE2 first_form("((n|y|p=tls-server-end-point),,)(n=[^,]*,r=([!-+\\--~]+)(?:,.*)?)");
  Reader reader(opening);
  const std::string mechanism = reader.text();
  std::string header;
  std::string binding;
  std::string client_first;
  std::string nonce;
  require_scram(RE2::FullMatch(reader.bytes(reader.number<std::uint32_t>()), first_form, &header, &binding,
                               &client_first, &nonce));
  const bool binds = binding.starts_with('p');
  // With "y" the client says that it was offered no binding, so someone in between has struck that out.
  require_scram(mechanism == (binds ? kBound : kUnbound) && (can_bind ? binding != "y" : !binds));

  nonce += absl::Base64Escape(random_bytes(18));
  const std::string server_first = fmt::format("r={},s={},i={}", nonce, absl::Base64Escape(salt_), kIterations);
  static const RE2 final_form("(c=([^,]*),r=([^,]*)(?:,.*)?),p=([^,]*)");
  std::string client_final;
  std::string channel;
  std::string echoed_nonce;
  std::string encoded_proof;
  std::string client_key;
  require_scram(RE2::FullMatch(answer_to(wire, Challenge, server_first), final_form, &client_final, &channel,
                               &echoed_nonce, &encoded_proof) &&
                echoed_nonce == nonce && absl::Base64Unescape(encoded_proof, &client_key) &&
                client_key.size() == stored_key_.size());
  if (channel != absl::Base64Escape(binds ? header.append(certificate_hash) : header)) {
    refuse(state::kNotAdmitted, "the client has seen another certificate than this server's");
  }

  const std::string exchange = fmt::format("{},{},{}", client_first, server_first, client_final);
  std::ranges::transform(client_key, hmac(stored_key_, exchange), client_key.begin(), std::bit_xor<char>());
  if (CRYPTO_memcmp(sha256(client_key).data(), stored_key_.data(), stored_key_.size()) != 0) {
    refuse(state::kWrongPassword, "password authentication failed: the password is the token of --token-file");
  }
  request(wire, Outcome, "v=" + absl::Base64Escape(hmac(server_key_, exchange)));
}

}  // namespace precis::postgres
