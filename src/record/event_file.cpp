#include "record/event_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"

namespace torchpulse {
namespace {

template <typename Enum, size_t kCount>
Enum value_named(const std::array<std::string_view, kCount>& names, const std::string& name) {
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw std::invalid_argument(name);
  return static_cast<Enum>(found - names.begin());
}

KeptEvent parse_event(const std::string& line) {
  const Json row = Json::parse(line);
  return {.process = row.at(0).get<int>(),
          .event = {.time_ns = row.at(1).get<int64_t>(),
                    .type = value_named<wire::Type>(wire::kTypeNames, row.at(2).get<std::string>()),
                    .call = value_named<wire::Call>(wire::kCallNames, row.at(3).get<std::string>()),
                    .depth = std::min<uint8_t>(row.at(4).get<uint8_t>(), wire::kMaxDepth - 1),
                    .flags = row.at(5).get<uint8_t>(),
                    .site = row.at(6).get<uint32_t>(),
                    .a = row.at(7).get<int64_t>(),
                    .b = row.at(8).get<int64_t>()},
          .text = row.size() > 9 ? row.at(9).get<std::string>() : ""};
}

}  // namespace

EventFileWriter::EventFileWriter(const fs::path& file)
    : file_(open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (!file_)
    throw Error(fmt::format("cannot create {}: {}; choose another folder with --out", file.string(), strerror(errno)));
}

void EventFileWriter::add(int process, const wire::Event& event, std::string_view text) {
  fmt::format_to(std::back_inserter(buffer_), R"([{},{},"{}","{}",{},{},{},{},{})", process, event.time_ns,
                 wire::kTypeNames[static_cast<size_t>(event.type)], wire::kCallNames[static_cast<size_t>(event.call)],
                 event.depth, event.flags, event.site, event.a, event.b);
  if (event.has_text()) buffer_ += "," + dump_json(std::string(text), -1);
  buffer_ += "]\n";
  if (std::ssize(buffer_) > kMiB) flush();
}

bool EventFileWriter::flush() {
  failed_ = failed_ || !write_all(file_.get(), buffer_);
  buffer_.clear();
  return !failed_;
}

void read_event_file(const fs::path& file, const std::function<void(const KeptEvent&)>& visit) {
  std::ifstream stream(file);
  if (!stream) throw Error(fmt::format("cannot open {}: {}", file.string(), strerror(errno)));
  std::string line;
  // A last line with no end is that of a recorder that was killed.
  for (int64_t number = 1; std::getline(stream, line) && (!stream.eof() || number == 1); ++number) {
    KeptEvent kept;
    try {
      kept = parse_event(line);
    } catch (const std::exception&) {
      throw Error(fmt::format("line {} of {} is no event; name a file that `torchpulse run --keep-events` wrote",
                              number, file.string()));
    }
    visit(kept);
  }
}

}  // namespace torchpulse
