#include "lib/base/stack/throw_probe.h"

#include <typeinfo>

namespace xlaunch {
namespace {

thread_local CapturedStack thrown_from;
thread_local CarriedException carried;

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage)
/// While it looks for a handler, libstdc++ asks the type_info of each one whether it matches.
class ThrowProbeType : public std::type_info {
 public:
  ThrowProbeType() : type_info("N7xlaunch10ThrowProbeE") {}

  // NOLINTNEXTLINE(bugprone-reserved-identifier)
  bool __do_catch(const type_info* /*thrown*/, void** /*object*/,
                  unsigned /*depth*/) const override {
    capture_own_stack(thrown_from);
    return false;
  }
};

// Under the linker's name for typeid(ThrowProbe), and ready before the program's own statics.
[[gnu::used,
  gnu::init_priority(101)]] ThrowProbeType throw_probe_type asm("_ZTIN7xlaunch10ThrowProbeE");
// NOLINTEND(misc-use-internal-linkage)

const CapturedStack& stack_of_throw() {
  return carried.error && carried.error == std::current_exception() ? carried.stack : thrown_from;
}

void CarriedException::rethrow() const {
  carried = *this;
  std::rethrow_exception(error);
}

}  // namespace xlaunch
