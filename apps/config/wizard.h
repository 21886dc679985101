#pragma once

#include <string>

#include "apps/common/hardware/hardware.h"
#include "apps/config/prompter.h"
#include "lib/contract/settings.h"

namespace xlaunch {

/// The settings that suit this machine.
Settings detected_settings(const Hardware& hardware, const Environment& environment);

/// Asks what matters for the chosen device, which this machine need not have. `earlier` gives the
/// default answers and all other settings.
Settings run_wizard(Prompter& prompter, const Settings& earlier, const Hardware& hardware,
                    const Environment& environment);

}  // namespace xlaunch
