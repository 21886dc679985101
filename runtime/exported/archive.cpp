#include "runtime/exported/archive.h"

#include <c10/core/CPUAllocator.h>
#include <caffe2/serialize/inline_container.h>
#include <sys/stat.h>

#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"
#include "runtime/exported/crc32.h"

namespace xlaunch::detail::exported {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20U;
constexpr std::size_t kMaxTextBytes = 256 * kMiB;
constexpr std::size_t kMaxExpansion = 16;
constexpr std::size_t kAlwaysAllowedBytes = 64 * kMiB;

[[noreturn]] void damaged(const std::string& why) {
  throw std::runtime_error(concat("it is damaged: ", why, "; copy or export it again"));
}

}  // namespace

class Archive::File : public caffe2::serialize::ReadAdapterInterface {
 public:
  // A FIFO would otherwise block.
  explicit File(const std::filesystem::path& path)
      : descriptor(
            checked(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "cannot open it")) {
    struct stat status{};
    checked(fstat(descriptor.get(), &status), "cannot read it");
    if (!S_ISREG(status.st_mode))
      throw std::runtime_error("it is not a file; give what torch.export.save wrote");
    bytes_ = status.st_size;
  }

  /// A part of another file.
  File(const File& whole, std::size_t start, std::size_t bytes)
      : descriptor(checked(fcntl(whole.descriptor.get(), F_DUPFD_CLOEXEC, 0), "cannot read it")),
        start_(start),
        bytes_(bytes) {}

  [[nodiscard]] std::size_t size() const override { return bytes_; }
  /// The zip library's C code calls it, so it does not throw.
  std::size_t read(std::uint64_t offset, void* out, std::size_t bytes,
                   const char* /*what*/) const override {
    std::size_t done = 0;
    while (done < bytes) {
      const ssize_t count = pread(descriptor.get(), static_cast<char*>(out) + done, bytes - done,
                                  static_cast<off_t>(start_ + offset + done));
      if (count <= 0) break;
      done += count;
    }
    return done;
  }

  void read_all(std::size_t offset, void* out, std::size_t bytes) const {
    if (read(offset, out, bytes, "") != bytes) damaged("a record cannot be read to its end");
  }
  template <typename Number>
  [[nodiscard]] Number number_at(std::size_t offset) const {
    Number number{};
    read_all(offset, &number, sizeof number);
    return number;
  }
  /// Not through the mapping, whose pages would count as this process's memory.
  [[nodiscard]] std::uint32_t crc_of(std::size_t offset, std::size_t bytes) const {
    std::string chunk(std::min(bytes, kMiB / 4), 0);
    std::uint32_t crc = 0;
    for (std::size_t done = 0; done < bytes; done += chunk.size()) {
      chunk.resize(std::min(chunk.size(), bytes - done));
      read_all(offset + done, chunk.data(), chunk.size());
      crc = zip_crc32(chunk.data(), chunk.size(), crc);
    }
    return crc;
  }

  FileDescriptor descriptor;

 private:
  std::size_t start_ = 0;
  std::size_t bytes_ = 0;
};

Archive::Archive(const std::filesystem::path& path) : file_(std::make_shared<File>(path)) {
  constexpr std::uint32_t kZipSignature = 0x04034b50;
  if (file_->size() < sizeof kZipSignature || file_->number_at<std::uint32_t>(0) != kZipSignature)
    throw std::runtime_error("it is not a zip archive; give what torch.export.save wrote");
  try {
    zip_ = std::make_unique<caffe2::serialize::PyTorchStreamReader>(file_);
  } catch (const std::exception&) {
    throw std::runtime_error(
        "it is cut short or damaged, or is a zip that PyTorch did not write; copy or export it "
        "again");
  }
  if (zip_->hasRecord("constants.pkl"))
    throw std::runtime_error("it is TorchScript; read it with torch::jit::load, and prepare that");
  if (!zip_->hasRecord("archive_format") || read_text("archive_format") != "pt2") {
    throw std::runtime_error(
        "it is not an exported program; write one with torch.export.save, in PyTorch 2.10 or "
        "later");
  }
  if (const std::string version = read_text("archive_version"); version != "0") {
    throw std::runtime_error(concat("its archive version is ", quote(version),
                                    ", and this xlaunch reads 0; upgrade xlaunch"));
  }
  if (zip_->hasRecord("byteorder") && read_text("byteorder") != "little")
    throw std::runtime_error("its tensors are not little-endian; export it on such a machine");
  mapping_.emplace(file_->descriptor.get(), file_->size());
}

Archive::~Archive() = default;

std::string Archive::model_name() const {
  std::vector<std::string> names;
  for (const std::filesystem::path record : zip_->getAllRecords()) {
    if (record.parent_path() == "models" && record.extension() == ".json")
      names.push_back(record.stem());
  }
  if (names.size() == 1) return names.front();
  throw std::runtime_error(
      concat("it holds ", names.size(), " exported programs; write one with torch.export.save"));
}

std::size_t Archive::example_storages() const {
  const std::string record = concat("data/sample_inputs/", model_name(), ".pt");
  try {
    // It is a zip too, with a pickle and a record for each storage.
    caffe2::serialize::PyTorchStreamReader inner(
        std::make_shared<File>(*file_, zip_->getRecordOffset(record), size_of(record)));
    return std::ranges::count_if(inner.getAllRecords(),
                                 [](const std::string& name) { return name.starts_with("data/"); });
  } catch (const std::exception&) {
    return 0;
  }
}

std::size_t Archive::size_of(const std::string& record) const {
  if (!zip_->hasRecord(record)) damaged(concat("it lacks ", quote(record)));
  return zip_->getRecordSize(record);
}

std::string Archive::read_text(const std::string& record) const {
  if (const std::size_t bytes = size_of(record); bytes > kMaxTextBytes) {
    throw std::runtime_error(concat(quote(record), " has ", bytes, " bytes, over the limit of ",
                                    kMaxTextBytes / kMiB, " MiB"));
  }
  const c10::Storage storage = read_storage(record);
  copy_out_of_file(storage);
  return {static_cast<const char*>(storage.data()), storage.nbytes()};
}

json::Value Archive::read_json(const std::string& record) const {
  try {
    return json::parse(read_text(record));
  } catch (const json::Error& error) {
    damaged(concat("in ", quote(record), ", ", error.what()));
  }
}

c10::Storage Archive::read_storage(const std::string& record) const {
  const std::size_t bytes = size_of(record);
  // Records may be compressed, or overlap, so a small file could ask for any time and memory.
  const std::size_t limit = std::max(kAlwaysAllowedBytes, kMaxExpansion * file_->size());
  if (bytes > limit - bytes_read_) {
    throw std::runtime_error(concat("with ", quote(record),
                                    " it would unpack to over the limit of ", kMaxExpansion,
                                    " times its size; use it as it was exported"));
  }
  bytes_read_ += bytes;

  // libtorch's reader checks no CRC and gives none, so that is read from the zip's own fields.
  const std::size_t header = zip_->getRecordHeaderOffset(record);
  const std::size_t offset = zip_->getRecordOffset(record);
  const bool crc_follows = (file_->number_at<std::uint16_t>(header + 6) & 8U) != 0;
  const bool is_compressed = file_->number_at<std::uint16_t>(header + 8) != 0;
  if (is_compressed && crc_follows)
    throw std::runtime_error("a zip tool has packed it as a stream; use it as it was exported");
  const auto crc = file_->number_at<std::uint32_t>(crc_follows ? offset + bytes + 4 : header + 14);

  c10::Storage storage;
  if (is_compressed) {
    auto memory = std::get<0>(zip_->getRecord(record));
    storage = {c10::Storage::use_byte_size_t(), bytes, std::move(memory), c10::GetCPUAllocator()};
  }
  if (crc != (storage ? zip_crc32(storage.data(), bytes, 0) : file_->crc_of(offset, bytes)))
    damaged(concat(quote(record), " does not match its checksum"));
  if (storage) return storage;
  constexpr std::size_t kWidestElement = 16;
  if (mapping_ && offset % kWidestElement == 0) return mapping_->storage(offset, bytes);
  storage = {c10::Storage::use_byte_size_t(), static_cast<std::int64_t>(bytes),
             c10::GetCPUAllocator(), true};
  file_->read_all(offset, storage.mutable_data(), bytes);
  return storage;
}

}  // namespace xlaunch::detail::exported
