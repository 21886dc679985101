#pragma once

#include <termios.h>

#include <cstdlib>
#include <optional>

#include "lib/base/file_descriptor.h"

namespace xlaunch {

struct PseudoTerminal {
  FileDescriptor ours;
  FileDescriptor theirs;
};

/// Without echo or output processing, which the user's terminal does. None if none is available.
inline std::optional<PseudoTerminal> open_pseudo_terminal() {
  constexpr int kMode = O_RDWR | O_NOCTTY | O_CLOEXEC;
  FileDescriptor ours(posix_openpt(kMode));
  std::array<char, 64> name{};
  if (!ours.is_open() || grantpt(ours.get()) != 0 || unlockpt(ours.get()) != 0 ||
      ptsname_r(ours.get(), name.data(), name.size()) != 0) {
    return std::nullopt;
  }
  FileDescriptor theirs(open(name.data(), kMode));
  termios modes{};
  if (tcgetattr(theirs.get(), &modes) != 0) return std::nullopt;
  modes.c_oflag &= ~static_cast<tcflag_t>(OPOST);
  modes.c_lflag &= ~static_cast<tcflag_t>(ECHO | ISIG);
  tcsetattr(theirs.get(), TCSANOW, &modes);
  return PseudoTerminal{std::move(ours), std::move(theirs)};
}

}  // namespace xlaunch
