#include "lib/checkpoint/object/object_client.h"

#include <algorithm>
#include <fstream>
#include <iomanip>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/checkpoint/object/credentials.h"

namespace xlaunch::store {
namespace {

constexpr std::chrono::seconds kShortTimeout{5};
constexpr std::uint64_t kBulkBytes = 4U << 20U;

RcloneRequest post_request(const char* method, const json::Value& parameters) {
  return {concat("POST /", method, " HTTP/1.0\r\nContent-Type: application/json"),
          json::write(parameters)};
}

RcloneRequest get_request(const BucketUrl& url) {
  std::ostringstream head;
  head << "GET /" << std::hex << std::setfill('0');
  for (const unsigned char c : concat('[', url.remote, "]/", url.key))
    head << '%' << std::setw(2) << int{c};
  head << " HTTP/1.0";
  return {head.str()};
}

std::string error_in(const RcloneReply& reply) {
  return reply.body.starts_with('{') ? json::parse(reply.body).value("error", "")
                                     : "the store has it, but does not give it out";
}

/// rclone was told to end, or AWS's client has used up its allowance of retries, which lasts for
/// only some minutes.
bool was_cut_short(std::string_view error) {
  return std::ranges::any_of(
      std::array{"context canceled", "NoSuchUpload", "retry quota exceeded"},
      [error](const char* words) { return error.find(words) != std::string_view::npos; });
}

struct TemporaryText {
  std::filesystem::path path;
  ~TemporaryText() { unlink(path.c_str()); }
};

}  // namespace

ObjectClient::ObjectClient(BucketUrl url, StallTimer::Duration timeout)
    : url_(std::move(url)),
      timeout_(timeout),
      environment_(rclone_environment(url_.cloud, current_environment())),
      server_(environment_, RcloneServer::Priority::kNormal),
      bulk_server_(environment_, RcloneServer::Priority::kLowest) {}

std::filesystem::path ObjectClient::temporary_file() {
  return spool_.path() / std::to_string(++serial_);
}

StallTimer ObjectClient::timer_for(std::string doing, const Optional& optional) {
  // The calls that clear up after a timeout must not each take as long again.
  const bool is_away = std::chrono::steady_clock::now() < is_away_until_.load();
  const auto short_timeout = std::min<StallTimer::Duration>(timeout_, kShortTimeout);
  StallTimer timer({std::move(doing), optional || is_away ? short_timeout : timeout_, optional});
  if (is_away) timer.note_cause(concat("nor for ", timeout_.count(), " s before that"));
  return timer;
}

void ObjectClient::refuse(const StallTimer& timer, const std::string& error) const {
  throw std::system_error(
      std::make_error_code(std::errc::io_error),
      concat("cannot ", timer.doing(), ": ", without_secrets(error, environment_), " (",
             credentials_advice(url_.cloud), ')'));
}

/// Without keys, AWS's client asks for the instance's role, and off the cloud it would retry that
/// until the timeout. So the first request is made once, through a remote of its own.
void ObjectClient::require_s3_credentials(StallTimer& timer) {
  if (url_.cloud != Cloud::kS3 || has_asked_) return;
  const json::Value parameters = {{"fs", ":s3,description=once" + url_.remote.substr(3)},
                                  {"remote", (Location(url_.key) / "manifest.json").string()},
                                  {"opt", json::Object{{"filesOnly", true}}},
                                  {"_config", json::Object{{"LowLevelRetries", 1}}}};
  const RcloneReply reply = post_request("operations/stat", parameters).send(server_, timer);
  if (reply.is_whole && reply.status == 500) {
    const std::string error = error_in(reply);
    if (error.find("get credentials") != std::string::npos) refuse(timer, error);
    timer.note_cause(without_secrets(error, environment_));
  }
  has_asked_ = reply.is_whole;
}

std::optional<RcloneReply> ObjectClient::ask(RcloneServer& server, RcloneRequest request,
                                             StallTimer& timer, std::uint64_t offset) try {
  require_s3_credentials(timer);
  const std::string head = request.head;
  for (int failed_opens = 0;; timer.wait_for(-1)) {
    if (!request.range.empty())
      request.head =
          concat(head, "\r\nRange: bytes=", offset, '-', offset + request.range.size() - 1);
    RcloneReply reply = request.send(server, timer);
    offset += reply.received;
    request.range = request.range.subspan(reply.received);
    if (reply.status == 206 && request.range.empty()) return reply;
    if (!reply.is_whole) continue;
    if (reply.status == 206) return std::nullopt;
    if (reply.status == 200) {
      timer.note_progress();
      return reply;
    }
    // rclone gives no cause if it finds an object and cannot open it. It may just have been
    // deleted.
    const bool has_cause = reply.body.starts_with('{');
    if (!has_cause && ++failed_opens < 3) continue;
    if (has_cause && reply.status == 404) return std::nullopt;
    const std::string error = error_in(reply);
    if (!was_cut_short(error)) refuse(timer, error);
  }
} catch (const std::system_error& error) {
  if (error.code() == std::errc::timed_out && !timer.is_optional())
    is_away_until_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  throw;
}

std::optional<json::Value> ObjectClient::call(const char* method, const json::Value& parameters,
                                              StallTimer timer) {
  const auto reply = ask(server_, post_request(method, parameters), timer);
  if (!reply) return std::nullopt;
  return std::optional<json::Value>(std::in_place, json::parse(reply->body));
}

std::vector<Store::Child> ObjectClient::list(const Location& folder) {
  const BucketUrl url(folder);
  const json::Value options = {{"noModTime", true}, {"noMimeType", true}};
  const auto reply =
      call("operations/list", {{"fs", url.remote}, {"remote", url.key}, {"opt", options}},
           timer_for("list " + folder.string()));
  if (!reply) {
    throw UsageError(concat("there is no bucket ", url.root, "; create it, or ",
                            credentials_advice(url_.cloud)));
  }
  std::vector<Store::Child> children;
  for (const json::Value& item : reply->at("list"))
    children.push_back({item.at("Name").get<std::string>(), item.at("IsDir").get<bool>()});
  return children;
}

std::optional<ObjectClient::Object> ObjectClient::stat(const Location& file) {
  const BucketUrl url(file);
  if (url.key.empty()) return std::nullopt;
  const json::Value options = {{"filesOnly", true}, {"hashTypes", json::Array{"md5"}}};
  const auto reply =
      call("operations/stat", {{"fs", url.remote}, {"remote", url.key}, {"opt", options}},
           timer_for("look for " + file.string()));
  if (!reply || reply->at("item").is_null()) return std::nullopt;
  const json::Value& item = reply->at("item");
  return Object{item.at("Size").get<std::uint64_t>(), json::write(item)};
}

bool ObjectClient::read(const Location& file, std::uint64_t offset, std::span<char> out) {
  RcloneRequest request = get_request(BucketUrl(file));
  request.range = out;
  StallTimer timer = timer_for("read " + file.string());
  return out.empty() || ask(server_, request, timer, offset).has_value();
}

std::optional<std::string> ObjectClient::read_text(const Location& file) {
  StallTimer timer = timer_for("read " + file.string());
  const auto reply = ask(server_, get_request(BucketUrl(file)), timer);
  return reply ? std::optional(reply->body) : std::nullopt;
}

void ObjectClient::upload(const std::filesystem::path& source, const Location& file,
                          const Optional& optional) {
  const BucketUrl url(file);
  RcloneServer& server = file_size(source) >= kBulkBytes ? bulk_server_ : server_;
  const std::string group = std::to_string(++serial_);
  RcloneRequest request = post_request("operations/copyfile",
                                       {{"srcFs", "/"},
                                        {"srcRemote", canonical(source).relative_path().string()},
                                        {"dstFs", url.remote},
                                        {"dstRemote", url.key},
                                        {"_group", group}});
  StallTimer timer = timer_for("write " + file.string(), optional);
  std::uint64_t most_sent = 0;  // sending the same bytes again is no progress
  request.while_waiting = [&] {
    const RcloneReply reply = post_request("core/stats", {{"group", group}}).send(server, timer);
    if (!reply.is_whole || reply.status != 200) return;
    for (const json::Value& item : json::parse(reply.body).value("transferring", json::Array())) {
      const auto sent = std::min(item.value("bytes", std::uint64_t{0}), file_size(source));
      if (sent > most_sent) timer.note_progress();
      most_sent = std::max(most_sent, sent);
    }
  };
  if (ask(server, request, timer)) return;
  throw std::system_error(std::make_error_code(std::errc::no_such_file_or_directory),
                          concat("cannot copy ", source.string(), " to ", file.string()));
}

void ObjectClient::write_text(const Location& file, std::string_view text,
                              const Optional& optional) {
  const TemporaryText source{temporary_file()};
  if (!(std::ofstream(source.path) << text << std::flush))
    throw std::system_error(errno, std::generic_category(), "cannot write " + source.path.string());
  upload(source.path, file, optional);
}

void ObjectClient::remove(const Location& file, const Optional& optional) {
  const BucketUrl url(file);
  call("operations/deletefile", {{"fs", url.remote}, {"remote", url.key}},
       timer_for("delete " + file.string(), optional));
}

void ObjectClient::remove_folder(const Location& folder) {
  const BucketUrl url(folder);
  // rclone's purge would also delete the old versions that a bucket's owner wants to keep.
  call("operations/delete", {{"fs", concat(url.remote, '/', url.key, '/')}},
       timer_for("delete " + folder.string()));
}

void ObjectClient::abort_uploads(const Location& prefix) {
  if (url_.cloud != Cloud::kS3) return;
  const BucketUrl url(prefix);
  const json::Value any_age = {{"max-age", "-24h"}};  // whatever the store's clock says
  call("backend/command",
       {{"command", "cleanup"}, {"fs", concat(url.remote, '/', url.key, '/')}, {"opt", any_age}},
       timer_for("drop the unfinished uploads of " + prefix.string()));
}

}  // namespace xlaunch::store
