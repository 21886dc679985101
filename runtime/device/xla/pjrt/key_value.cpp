#include "runtime/device/xla/pjrt/key_value.h"

#include <algorithm>
#include <limits>

#include "lib/base/text.h"

namespace xlaunch::detail::xla {
namespace {

template <typename Args>
PJRT_Error* callback_error(const Args& args, PJRT_Error_Code code, const std::string& message) {
  return (*args.callback_error)(code, message.data(), message.size());
}

/// No exception may pass through the plugin's frames.
template <typename Args, typename Action>
PJRT_Error* with_store(const Args& args, const Action& action) {
  try {
    return action(*static_cast<KeyValueStore*>(args.user_arg),
                  std::string(args.key, args.key_size));
  } catch (const std::exception& error) {
    return callback_error(args, PJRT_Error_Code_UNAVAILABLE, error.what());
  }
}

template <typename Args>
PJRT_Error* get_value(Args& args, int timeout_ms, PJRT_Error_Code if_missing) {
  return with_store(args, [&](KeyValueStore& store, const std::string& key) -> PJRT_Error* {
    const auto value = store.get(key, std::chrono::milliseconds(timeout_ms));
    if (!value) {
      return callback_error(args, if_missing,
                            concat("no rank set the key ", quote(key), " in ", timeout_ms, " ms"));
    }
    args.value = new char[value->size()];
    std::ranges::copy(*value, args.value);
    args.value_size = value->size();
    // NOLINTNEXTLINE(readability-non-const-parameter): the type is PJRT's
    args.value_deleter_callback = [](char* copy) { delete[] copy; };
    return nullptr;
  });
}

PJRT_Error* get_callback(PJRT_KeyValueGetCallback_Args* args) {
  // XLA narrows its time-out to an int, which turns an endless one into -1.
  const int timeout_ms =
      args->timeout_in_ms < 0 ? std::numeric_limits<int>::max() : args->timeout_in_ms;
  return get_value(*args, timeout_ms, PJRT_Error_Code_DEADLINE_EXCEEDED);
}

PJRT_Error* try_get_callback(PJRT_KeyValueTryGetCallback_Args* args) {
  return get_value(*args, 0, PJRT_Error_Code_NOT_FOUND);
}

PJRT_Error* put_callback(PJRT_KeyValuePutCallback_Args* args) {
  return with_store(*args, [&](KeyValueStore& store, const std::string& key) -> PJRT_Error* {
    store.put(key, std::string(args->value, args->value_size));
    return nullptr;
  });
}

}  // namespace

void set_key_value_callbacks(PJRT_Client_Create_Args& args, KeyValueStore& store) {
  if (!store.get || !store.put) return;
  args.kv_get_callback = get_callback;
  args.kv_try_get_callback = try_get_callback;
  args.kv_put_callback = put_callback;
  args.kv_get_user_arg = args.kv_try_get_user_arg = args.kv_put_user_arg = &store;
}

}  // namespace xlaunch::detail::xla
