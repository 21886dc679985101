#pragma once

#include <array>
#include <csignal>
#include <cstdint>

namespace xlaunch {

enum class KeyKind : std::uint8_t { kText, kEnter, kUp, kDown, kErase, kEraseLine, kOther };

struct Key {
  KeyKind kind = KeyKind::kOther;
  char byte = 0;  // for kText
};

/// Throws PromptCancelled on Ctrl-C, Ctrl-D or a closed terminal. Needs a RawTerminal.
Key read_key();

/// While it lives, standard input delivers each key at once and without echo. The terminal is put
/// back on destruction, and when a signal ends the process.
class RawTerminal {
 public:
  RawTerminal();
  ~RawTerminal();
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;

 private:
  static constexpr std::array kEndingSignals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
  std::array<struct sigaction, kEndingSignals.size()> earlier_actions_{};
};

}  // namespace xlaunch
