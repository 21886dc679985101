#include "apps/config/terminal.h"

#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "apps/config/prompter.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr char kEscape = '\x1b';
// How long the rest of a key's sequence may take to arrive, before Escape counts as a key itself.
constexpr int kEscapeWaitMs = 100;

constexpr char control(char letter) { return static_cast<char>(letter - 'A' + 1); }

termios original_mode;  // global, for the signal handler

void restore_mode() { tcsetattr(STDIN_FILENO, TCSANOW, &original_mode); }

void restore_mode_and_die(int signal_number) {
  restore_mode();
  raise(signal_number);  // SA_RESETHAND has put the default action back
}

char read_byte() {
  char byte = 0;
  ssize_t count = 0;
  do {
    count = read(STDIN_FILENO, &byte, 1);
  } while (count < 0 && errno == EINTR);
  if (count <= 0 || byte == control('D')) throw PromptCancelled{};
  if (byte == control('C')) throw PromptCancelled{.by_interrupt = true};
  return byte;
}

/// An arrow is "Escape [ A" or "Escape O A", with numbers before the letter for a held modifier.
KeyKind read_escape_sequence() {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  if (poll(&input, 1, kEscapeWaitMs) <= 0) return KeyKind::kOther;
  char byte = read_byte();
  if (byte != '[' && byte != 'O') return KeyKind::kOther;
  do {
    byte = read_byte();
  } while (byte >= '0' && byte <= '?');
  if (byte == 'A') return KeyKind::kUp;
  return byte == 'B' ? KeyKind::kDown : KeyKind::kOther;
}

}  // namespace

Key read_key() {
  const char byte = read_byte();
  if (byte == kEscape) return {read_escape_sequence()};
  if (byte == '\r' || byte == '\n') return {KeyKind::kEnter};
  if (byte == '\x7f' || byte == '\b') return {KeyKind::kErase};
  if (byte == control('U')) return {KeyKind::kEraseLine};
  if (is_control(byte)) return {};
  return {KeyKind::kText, byte};
}

RawTerminal::RawTerminal() {
  if (tcgetattr(STDIN_FILENO, &original_mode) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot read the terminal's mode");
  }
  struct sigaction action = {};
  action.sa_handler = restore_mode_and_die;
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (std::size_t index = 0; index < kEndingSignals.size(); ++index) {
    sigaction(kEndingSignals.at(index), &action, &earlier_actions_.at(index));
  }
  termios raw = original_mode;
  raw.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO | ISIG);
  raw.c_cc[VMIN] = 1;
  raw.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

RawTerminal::~RawTerminal() {
  restore_mode();
  for (std::size_t index = 0; index < kEndingSignals.size(); ++index) {
    sigaction(kEndingSignals.at(index), &earlier_actions_.at(index), nullptr);
  }
}

}  // namespace xlaunch
