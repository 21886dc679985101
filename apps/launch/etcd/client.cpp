#include "apps/launch/etcd/client.h"

#include <sys/socket.h>

#include <algorithm>
#include <boost/beast/core/detail/base64.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <cmath>

#include "apps/common/net/network.h"
#include "apps/common/process/poller.h"
#include "lib/base/json.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

namespace base64 = boost::beast::detail::base64;
namespace http = boost::beast::http;
using Response = http::response<http::string_body>;

std::string to_base64(std::string_view bytes) {
  std::string text(base64::encoded_size(bytes.size()), '\0');
  text.resize(base64::encode(text.data(), bytes.data(), bytes.size()));
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  bytes.resize(base64::decode(bytes.data(), text.data(), text.size()).first);
  return bytes;
}

/// The gateway writes 64-bit numbers as strings, and leaves out those that are 0.
std::int64_t number_in(const json::Value& object, const char* key) {
  return parse_integer(object.value(key, "0")).value_or(0);
}

/// The bytes moved by a call that does not block.
std::size_t moved(ssize_t result) {
  if (result < 0 && errno != EAGAIN && errno != EINTR) throw std::runtime_error(error_text(errno));
  return result < 0 ? 0 : static_cast<std::size_t>(result);
}

// Beast only parses: Asio's sockets would leak into the workers, as they stay open on exec.
Response exchange(const FileDescriptor& socket, std::string request, Seconds timeout) {
  const Instant deadline = after(Clock::process_time(), timeout);
  http::response_parser<http::string_body> parser;
  parser.eager(true);
  std::string unparsed;
  while (!parser.is_done()) {
    const Seconds left = deadline - Clock::process_time();
    if (left <= Seconds(0))
      throw std::runtime_error(concat("no answer in ", timeout.count(), " s"));
    Poller poller;
    poller.watch(socket.get());
    if (!request.empty()) poller.watch_writable(socket.get());
    poller.wake_after(left);
    poller.wait();
    if (!request.empty())
      request.erase(0, moved(send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL)));
    std::array<char, 4096> buffer{};
    const ssize_t size = read(socket.get(), buffer.data(), buffer.size());
    if (size == 0) throw std::runtime_error("it closed the connection; does it expect https?");
    if (moved(size) == 0) continue;
    unparsed.append(buffer.data(), static_cast<std::size_t>(size));
    boost::system::error_code error;
    unparsed.erase(0, parser.put(boost::asio::buffer(unparsed), error));
    if (error && error != http::error::need_more)
      throw std::runtime_error("its answer is not HTTP: " + error.message());
  }
  return parser.release();
}

std::string explain(const Response& refusal) {
  if (refusal.result() == http::status::not_found)
    return "so it is not the client port of etcd 3.4 or later with --enable-grpc-gateway";
  if (refusal.body().find("user name is empty") != std::string::npos)
    return "as it wants a login, which xlaunch cannot give";
  return quote(trim(refusal.body()));
}

}  // namespace

std::string EtcdClient::post(const char* path, std::string body) {
  http::request<http::string_body> request(http::verb::post, path, 11, std::move(body));
  request.set(http::field::host, format_endpoint(host_, port_));
  request.prepare_payload();
  Resolved resolved = resolve(host_);
  if (resolved.addresses.empty()) throw std::runtime_error(resolved.error);
  std::ranges::sort(resolved.addresses);  // DNS rotates them, and would lead back to a lost member
  const FileDescriptor socket =
      begin_connecting(resolved.addresses[failures_++ % resolved.addresses.size()], port_);
  if (!socket.is_open()) throw std::runtime_error(error_text(errno));
  const Response response = exchange(socket, concat(request), timeout_);
  if (response.result() != http::status::ok)
    throw std::runtime_error(concat("HTTP ", response.result_int(), ", ", explain(response)));
  --failures_;
  own_address_ = local_address(socket.get());
  return response.body();
}

std::int64_t EtcdClient::grant_lease(Seconds time_to_live) {
  const json::Value request = {{"TTL", std::llround(std::ceil(time_to_live.count()))}};
  return number_in(json::parse(post("/v3/lease/grant", json::write(request))), "ID");
}

bool EtcdClient::renew_lease(std::int64_t lease) {
  const std::string stream = post("/v3/lease/keepalive", json::write({{"ID", concat(lease)}}));
  const json::Value first = json::parse(stream.substr(0, stream.find('\n')));
  if (!first.contains("result")) throw std::runtime_error(quote(trim(stream)));
  return number_in(first.at("result"), "TTL") > 0;
}

std::vector<EtcdClient::Entry> EtcdClient::transact(const std::vector<Change>& changes,
                                                    const std::vector<std::string>& keys) {
  json::Array conditions;
  json::Array on_success;
  json::Array on_failure;
  for (const Change& change : changes) {
    const std::string key = to_base64(change.key);
    conditions.push_back(
        {{"key", key}, {"target", "MOD"}, {"mod_revision", concat(change.expected_revision)}});
    json::Value operation;
    if (change.value) {
      operation["request_put"] = {
          {"key", key}, {"value", to_base64(*change.value)}, {"lease", concat(change.lease)}};
    } else {
      operation["request_delete_range"]["key"] = key;
    }
    on_success.push_back(std::move(operation));
  }
  for (const std::string& key : keys) {
    json::Value operation;
    operation["request_range"]["key"] = to_base64(key);
    on_success.push_back(operation);
    on_failure.push_back(operation);
  }
  const json::Value answer = json::parse(post(
      "/v3/kv/txn",
      json::write({{"compare", conditions}, {"success", on_success}, {"failure", on_failure}})));

  const json::Value& responses = json::member(answer, "responses");
  std::vector<Entry> entries;
  for (const std::string& key : keys) {
    const json::Value& range =
        responses.at(responses.size() - keys.size() + entries.size()).at("response_range");
    const json::Value found = range.contains("kvs") ? range.at("kvs").at(0) : json::Value::object();
    entries.push_back({key, from_base64(found.value("value", "")), number_in(found, "mod_revision"),
                       number_in(found, "lease")});
  }
  return entries;
}

}  // namespace xlaunch
