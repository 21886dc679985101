#include "runtime/device/xla/graph/builder.h"
