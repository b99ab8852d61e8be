#include "store/listing.h"

#include <array>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/units.h"
#include "store/file_format.h"

namespace torchpulse {
namespace {

// The file is a Protocol Buffers message with these fields. The stamp comes last, so a file that was cut has none.
enum ListingField : protozero::pbf_tag_type {
  kListedName = 1,
  kListedWord,
  kListedStatus,
  kListedStart,
  kListedDuration,
  kListedDevice,
  kListedSteps,
  kListedMedian,
  kListedLoss,
  kListedStamp
};

std::optional<Listing> decode_listing(const std::string& bytes, uint64_t stamp) {
  using protozero::tag_and_type;
  using Type = protozero::pbf_wire_type;
  Listing listing;
  for (protozero::pbf_reader message(bytes); message.next();) {
    switch (message.tag_and_type()) {
      case tag_and_type(kListedName, Type::length_delimited):
        listing.name = message.get_string();
        break;
      case tag_and_type(kListedWord, Type::length_delimited):
        listing.command.push_back(message.get_string());
        break;
      case tag_and_type(kListedStatus, Type::varint):
        listing.status = static_cast<Status>(std::min<uint64_t>(message.get_uint64(), kStatusNames.size() - 1));
        break;
      case tag_and_type(kListedStart, Type::varint):
        listing.start_unix_ns = message.get_int64();
        break;
      case tag_and_type(kListedDuration, Type::varint):
        listing.duration_ns = message.get_int64();
        break;
      case tag_and_type(kListedDevice, Type::length_delimited):
        listing.device = message.get_string();
        break;
      case tag_and_type(kListedSteps, Type::varint):
        listing.steps = message.get_int64();
        break;
      case tag_and_type(kListedMedian, Type::fixed64):
        listing.median_ms = message.get_double();
        break;
      case tag_and_type(kListedLoss, Type::fixed64):
        listing.last_loss = message.get_double();
        break;
      case tag_and_type(kListedStamp, Type::fixed64):
        return message.get_fixed64() == stamp ? std::optional(std::move(listing)) : std::nullopt;
      default:
        return std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace

uint64_t content_stamp(const std::vector<fs::path>& files) {
  // SQLite's header counts the file's commits and pages.
  std::string headers;
  for (const fs::path& file : files) {
    std::array<char, 100> header{};
    const Fd handle(open(file.c_str(), O_RDONLY | O_NONBLOCK));
    [[maybe_unused]] const ssize_t ignored = read(handle.get(), header.data(), header.size());
    headers.append(header.data(), header.size());
    headers += std::to_string(lseek(handle.get(), 0, SEEK_END));
  }
  return static_cast<uint64_t>(file_format::checksum(headers));
}

std::optional<Listing> kept_listing(const fs::path& folder, uint64_t stamp) {
  const auto bytes = try_read_file(folder / kListingFile, kMiB);
  try {
    return bytes ? decode_listing(*bytes, stamp) : std::nullopt;
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

void keep_listing(const fs::path& folder, uint64_t stamp, const Listing& listing) {
  if (listing.status == Status::running) return;
  std::string bytes;
  protozero::pbf_writer message(bytes);
  message.add_string(kListedName, listing.name);
  for (const std::string& word : listing.command) message.add_string(kListedWord, word);
  message.add_uint64(kListedStatus, static_cast<uint64_t>(listing.status));
  message.add_int64(kListedStart, listing.start_unix_ns);
  message.add_int64(kListedDuration, listing.duration_ns);
  message.add_string(kListedDevice, listing.device);
  message.add_int64(kListedSteps, listing.steps);
  if (listing.median_ms) message.add_double(kListedMedian, *listing.median_ms);
  if (listing.last_loss) message.add_double(kListedLoss, *listing.last_loss);
  message.add_fixed64(kListedStamp, stamp);
  // A run's folder may come from anyone, so a link of that name is replaced and not followed.
  const fs::path path = folder / kListingFile;
  unlink(path.c_str());
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666));
  if (file) write_all(file.get(), bytes);
}

}  // namespace torchpulse
