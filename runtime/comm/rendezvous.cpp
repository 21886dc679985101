#include "runtime/comm/rendezvous.h"

namespace xlaunch::detail {

std::string Rendezvous::broadcast(const std::string& key, const std::string& text) const {
  if (rank == 0) store->set(key, text);
  return store->get_to_str(key);
}

std::string Rendezvous::any_text(const std::string& key, const std::string& text) const {
  const std::string given = key + "/text";
  if (!text.empty()) store->set(given, text);
  if (store->add(key + "/ranks", 1) == size)
    store->set(key + "/result", store->check({given}) ? store->get_to_str(given) : "");
  return store->get_to_str(key + "/result");
}

}  // namespace xlaunch::detail
