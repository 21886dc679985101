#include "lib/contract/record/redaction.h"

#include <algorithm>
#include <array>

#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch {
namespace {

constexpr std::string_view kRedacted = "***";
constexpr std::string_view kValueEnds = " \t\r\n\"'";
// Names that hold one of these anywhere, and names that end in one of those: --max-tokens and
// --key-size are no secrets.
constexpr std::array<std::string_view, 6> kPasswordWords = {
    "password", "passwd", "passphrase", "secret", "credential", "authorization"};
constexpr std::array<std::string_view, 7> kKeyEndings = {"token", "key",       "pass",  "auth",
                                                         "sig",   "signature", "cookie"};
constexpr std::array<std::string_view, 13> kTokenPrefixes = {
    "hf_",   "sk-",   "ghp_", "gho_", "ghs_", "github_pat_", "glpat-",
    "xoxb-", "xoxp-", "AKIA", "ASIA", "AIza", "eyJ"};

struct Secret {
  std::string_view value;  // a part of the text that it was found in
  bool is_password = false;
};

bool is_letter_or_digit(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

bool is_in_name(char c) { return is_letter_or_digit(c) || c == '_' || c == '-' || c == '.'; }

std::string_view leading_name(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, is_in_name)};
}

bool names_password(std::string_view name) {
  return std::ranges::any_of(kPasswordWords, [lower = to_lower(name)](std::string_view word) {
    return lower.find(word) != std::string::npos;
  });
}

std::optional<Secret> named_secret(std::string_view name, std::string_view value) {
  if (value.empty()) return std::nullopt;
  if (names_password(name)) return Secret{value, true};
  const bool names_key = std::ranges::any_of(
      kKeyEndings, [lower = to_lower(name)](auto ending) { return lower.ends_with(ending); });
  const bool is_small_number = value.size() < 8 && parse_number(value);  // --eos-token 2
  return names_key && !is_small_number ? std::optional(Secret{value}) : std::nullopt;
}

bool is_known_token(std::string_view word) {
  constexpr int kShortestRandomPart = 16;
  const auto is_random = [](char c, bool wanted) { return is_letter_or_digit(c) == wanted; };
  return std::ranges::any_of(kTokenPrefixes, [&](auto start) { return word.starts_with(start); }) &&
         !std::ranges::search_n(word, kShortestRandomPart, true, is_random).empty();
}

/// `rest` follows the name, as in NAME=VALUE, --name VALUE, "name": "VALUE" or X-Name: VALUE.
std::string_view value_after(std::string_view name, std::string_view rest) {
  const bool is_quoted = rest.starts_with("\":") || rest.starts_with("':");
  if (is_quoted) rest.remove_prefix(1);
  // Not a plain word before a colon, as in "unknown key: width".
  const bool is_field = is_quoted || names_password(name) || name.find_first_of("-_") < name.size();
  const bool is_flag = name.starts_with('-') && rest.starts_with(' ') && !rest.starts_with(" --");
  const bool has_value = is_flag || rest.starts_with('=') || (is_field && rest.starts_with(':'));
  if (!has_value) return {};
  rest.remove_prefix(rest.size() > 1 && rest[0] == ':' && rest[1] == ' ' ? 2 : 1);
  if (rest.starts_with('"') || rest.starts_with('\''))
    return rest.substr(1, rest.find_first_of(concat(rest[0], '\n'), 1) - 1);
  for (const std::string_view scheme : {"Bearer ", "Basic "}) {
    if (rest.starts_with(scheme)) rest.remove_prefix(scheme.size());
  }
  return rest.substr(0, rest.find_first_of(concat(kValueEnds, '&')));
}

/// `rest` follows "://". A key may hold a slash, and a password an @.
std::string_view credentials_in_url(std::string_view rest) {
  rest = rest.substr(0, rest.find_first_of(kValueEnds));
  const std::string_view authority = rest.substr(0, rest.find('/'));
  const bool has_password = authority.find(':') < authority.find('@');
  const std::size_t at = (has_password ? rest : authority).rfind('@');
  return at == std::string_view::npos ? std::string_view() : rest.substr(0, at);
}

/// In order, and apart.
std::vector<Secret> find_secrets(std::string_view text) {
  std::vector<Secret> found;
  while (!text.empty()) {
    const std::string_view name = leading_name(text);
    text.remove_prefix(std::max<std::size_t>(name.size(), 1));
    std::optional<Secret> secret;
    if (is_known_token(name)) {
      secret = {name};
    } else if (!name.empty() && text.starts_with("://")) {
      if (const auto login = credentials_in_url(text.substr(3)); !login.empty()) secret = {login};
    } else if (named_secret(name, "?")) {
      secret = named_secret(name, value_after(name, text));
    }
    if (!secret) continue;
    found.push_back(*secret);
    text = {secret->value.end(), text.end()};
  }
  return found;
}

/// An argument's value reaches to its end, whatever it holds.
std::optional<Secret> secret_argument(const std::vector<std::string>& command, std::size_t index) {
  const std::string_view argument = command[index];
  const std::string_view flag = index > 0 ? std::string_view(command[index - 1]) : "";
  if (flag.starts_with('-') && leading_name(flag) == flag && !argument.starts_with("--")) {
    if (const auto secret = named_secret(flag, argument)) return secret;
  }
  const std::string_view name = leading_name(argument);
  if (!argument.substr(name.size()).starts_with('=')) return std::nullopt;
  return named_secret(name, argument.substr(name.size() + 1));
}

/// A short one would be found in ordinary words.
void remember(const std::optional<Secret>& secret, std::set<std::string>& secrets) {
  if (secret && secret->value.size() >= (secret->is_password ? 5 : 8))
    secrets.emplace(secret->value);
}

}  // namespace

Redactor::Redactor(const std::vector<std::string>& command, const Environment& environment) {
  for (std::size_t index = 0; index < command.size(); ++index) {
    remember(secret_argument(command, index), secrets_);
    learn_from(command[index]);
  }
  for (const auto& [name, value] : environment) {
    remember(named_secret(name, value), secrets_);
    learn_from(value);
  }
}

void Redactor::learn_from(std::string_view text) {
  for (const Secret& secret : find_secrets(text)) {
    remember(secret, secrets_);
    if (const std::size_t colon = secret.value.find(':'); colon != std::string_view::npos)
      remember(Secret{secret.value.substr(colon + 1), true}, secrets_);  // after a user's name
  }
}

std::string Redactor::text(std::string_view given) const {
  std::vector<bool> is_secret(given.size());
  const auto mark = [&](std::size_t start, std::size_t size) {
    std::fill_n(is_secret.begin() + static_cast<std::ptrdiff_t>(start), size, true);
  };
  for (const Secret& secret : find_secrets(given))
    mark(secret.value.data() - given.data(), secret.value.size());
  for (const std::string& secret : secrets_) {
    for (auto at = given.find(secret); at < given.size(); at = given.find(secret, at + 1))
      mark(at, secret.size());
  }
  std::string result;
  for (std::size_t at = 0; at < given.size(); ++at) {
    if (!is_secret[at]) {
      result += given[at];
    } else if (at == 0 || !is_secret[at - 1]) {
      result += kRedacted;
    }
  }
  return repair_utf8(result);
}

std::vector<std::string> Redactor::command(const std::vector<std::string>& given) const {
  std::vector<std::string> result;
  for (std::size_t index = 0; index < given.size(); ++index) {
    std::string argument = given[index];
    if (const auto secret = secret_argument(given, index))
      argument.replace(argument.size() - secret->value.size(), std::string::npos, kRedacted);
    result.push_back(text(argument));
  }
  return result;
}

}  // namespace xlaunch
