#include "lib/checkpoint/object/object_files.h"

#include <fstream>

#include "lib/base/text.h"

namespace xlaunch::store {
namespace {

class ObjectInputFile : public InputFile {
 public:
  using Reader = std::function<bool(std::uint64_t, std::span<char>)>;

  ObjectInputFile(const Location& file, std::uint64_t bytes, Reader reader)
      : InputFile(file), bytes_(bytes), reader_(std::move(reader)) {}

  std::uint64_t bytes() const override { return bytes_; }

  void read(std::uint64_t offset, std::uint64_t bytes, void* out) const override {
    if (bytes > bytes_ || offset > bytes_ - bytes)
      damaged(concat("it ends before byte ", offset + bytes));
    if (!reader_(offset, {static_cast<char*>(out), bytes}))
      damaged("it was deleted or shortened while it was read");
  }

 private:
  std::uint64_t bytes_;
  Reader reader_;
};

class ObjectOutputFile : public OutputFile {
 public:
  ObjectOutputFile(std::shared_ptr<ObjectClient> client, Location file)
      : client_(std::move(client)),
        file_(std::move(file)),
        copy_(client_->temporary_file()),
        stream_(copy_) {}
  ObjectOutputFile(const ObjectOutputFile&) = delete;
  ObjectOutputFile& operator=(const ObjectOutputFile&) = delete;
  ~ObjectOutputFile() override { unlink(copy_.c_str()); }

  void write(const void* data, std::size_t bytes) override {
    stream_.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
    check();
  }

  void commit() override {
    stream_.close();
    check();
    client_->upload(copy_, file_);
  }

 private:
  void check() const {
    if (!stream_)
      throw std::system_error(errno, std::generic_category(), "cannot write " + copy_.string());
  }

  std::shared_ptr<ObjectClient> client_;
  Location file_;
  std::filesystem::path copy_;
  std::ofstream stream_;
};

}  // namespace

ObjectFiles::ObjectFiles(std::shared_ptr<ObjectClient> client, bool caches_reads)
    : client_(std::move(client)) {
  if (caches_reads)
    spare_bytes_ = std::filesystem::space(client_->temporary_file().parent_path()).available / 2;
}

std::unique_ptr<InputFile> ObjectFiles::read(const Location& file) const {
  const auto find_size = [&] {
    if (const auto object = client_->stat(file)) return object->bytes;
    client_->list(file.parent_path());  // throws if it is the bucket that is missing
    throw DamagedError(file, "it is missing");
  };
  if (!spare_bytes_) {
    return std::make_unique<ObjectInputFile>(file, find_size(),
                                             [client = client_, file](auto offset, auto out) {
                                               return client->read(file, offset, out);
                                             });
  }
  const std::scoped_lock lock(cache_mutex_);
  std::shared_ptr<CachedObject>& object = cache_[file];
  if (!object) object = std::make_shared<CachedObject>(client_, file, find_size(), *spare_bytes_);
  return std::make_unique<ObjectInputFile>(
      file, object->bytes(), [object](auto offset, auto out) { return object->read(offset, out); });
}

std::unique_ptr<OutputFile> ObjectFiles::write(const Location& file) {
  forget_reads();
  return std::make_unique<ObjectOutputFile>(client_, file);
}

void ObjectFiles::upload(const std::filesystem::path& source, const Location& file) {
  forget_reads();
  client_->upload(source, file);
}

void ObjectFiles::forget_reads() {
  const std::scoped_lock lock(cache_mutex_);
  cache_.clear();
}

}  // namespace xlaunch::store
