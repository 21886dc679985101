#include <string>

#include "tests/xla/pjrt/mock/mock.h"

namespace mock {
namespace {

PJRT_CallbackError on_store_error = [](PJRT_Error_Code code, const char* text, std::size_t size) {
  return make_error(code, "code " + std::to_string(code) + ": " + std::string(text, size));
};

template <typename Args>
std::string read_key(PJRT_Error* (*callback)(Args*), Args args, const std::string& key) {
  args.key = key.data();
  args.key_size = key.size();
  args.callback_error = &on_store_error;
  args = call(callback, args);
  std::string value(args.value, args.value_size);
  args.value_deleter_callback(args.value);
  return value;
}

template <typename Read>
void expect_code(PJRT_Error_Code code, const Read& read) {
  try {
    read();
  } catch (const std::runtime_error& error) {
    if (std::string_view(error.what()).starts_with("code " + std::to_string(code) + ":")) return;
    throw;
  }
  throw std::runtime_error("the store has a key that nobody set");
}

}  // namespace

std::string exchange_keys(const PJRT_Client_Create_Args& client, const std::string& value) {
  if (!client.kv_get_callback || !client.kv_try_get_callback || !client.kv_put_callback) {
    throw std::runtime_error("the mock was given no key-value store");
  }
  const auto get = [&](const std::string& key, int timeout_ms) {
    return read_key(client.kv_get_callback,
                    MOCK_ARGS(PJRT_KeyValueGetCallback, .timeout_in_ms = timeout_ms,
                              .user_arg = client.kv_get_user_arg),
                    key);
  };
  const auto try_get = [&](const std::string& key) {
    return read_key(client.kv_try_get_callback,
                    MOCK_ARGS(PJRT_KeyValueTryGetCallback, .user_arg = client.kv_try_get_user_arg),
                    key);
  };
  const auto key_of = [](int rank) { return "mock/" + std::to_string(rank); };
  // Values are bytes, not text.
  const auto header_of = [](int rank) { return std::to_string(rank) + std::string("\0\xff\n", 3); };

  const std::string own_key = key_of(own_rank());
  const std::string own_value = header_of(own_rank()) + value;
  call(client.kv_put_callback,
       MOCK_ARGS(PJRT_KeyValuePutCallback, .key = own_key.data(), .key_size = own_key.size(),
                 .value = own_value.data(), .value_size = own_value.size(),
                 .callback_error = &on_store_error, .user_arg = client.kv_put_user_arg));
  expect_code(PJRT_Error_Code_NOT_FOUND, [&] { try_get("mock/missing"); });
  expect_code(PJRT_Error_Code_DEADLINE_EXCEEDED, [&] { get("mock/missing", 10); });
  for (int rank = 0; rank < world_size(); ++rank) {
    const std::string theirs = get(key_of(rank), 120'000);
    if (!theirs.starts_with(header_of(rank)) || try_get(key_of(rank)) != theirs) {
      throw std::runtime_error("the store changed the value of " + key_of(rank));
    }
  }
  return try_get(key_of(0)).substr(header_of(0).size());
}

}  // namespace mock
