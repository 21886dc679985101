#pragma once

#include "xlaunch/recompute.h"
#include "xlaunch/runtime.h"
#include "xlaunch/spawn.h"
#include "xlaunch/sync_batch_norm.h"
