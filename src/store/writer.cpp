#include "store/writer.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/units.h"
#include "store/documents.h"
#include "store/folder_lock.h"

namespace torchpulse {
namespace {

// With one more row and its other columns, a chunk still fits one 4 KiB page, which is all that a commit rewrites.
constexpr size_t kChunkBytes = 3800;
constexpr size_t kMaxPendingBytes = 64 * kMiB;
constexpr int kWriterPatienceMs = 20;
constexpr int kSegmentShift = 40;  // of a site's segment in its key
constexpr std::array<std::string_view, 5> kStreamsByStep = {"steps", "loss", "phase", "scalar", "memory"};
constexpr const char* kPutDocument =
    "INSERT INTO documents VALUES(?, ?, ?, ?) ON CONFLICT(process, kind, key) DO UPDATE SET json = excluded.json";

bool is_by_step(std::string_view stream) {
  return std::find(kStreamsByStep.begin(), kStreamsByStep.end(), stream) != kStreamsByStep.end();
}

template <typename Map, typename Key>
void lower_to(Map& map, const Key& key, int64_t value) {
  int64_t& held = map.try_emplace(key, value).first->second;
  held = std::min(held, value);
}

Fd create_file(const fs::path& file) {
  Fd handle(open(file.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!handle) {
    const char* cause = errno == EEXIST ? "it already holds a run" : std::strerror(errno);
    throw Error(
        fmt::format("cannot record in {}: {}; choose another folder with --out", file.parent_path().string(), cause));
  }
  return handle;
}

bool copy_content(const Fd& from, const Fd& to) {
  std::array<char, 65536> buffer;
  for (off_t offset = 0;;) {
    const ssize_t count = pread(from.get(), buffer.data(), buffer.size(), offset);
    if (count <= 0) return count == 0;
    if (!write_all(to.get(), {buffer.data(), static_cast<size_t>(count)})) return false;
    offset += count;
  }
}

Database open_database(const fs::path& file) {
  Database database(file, kWriterPatienceMs);
  // A rollback journal, unlike WAL, is safe on NFS. It survives any kill; only a power cut needs the fsync, which
  // would make the recorder queue behind the user's checkpoints.
  database.execute("PRAGMA synchronous = OFF; PRAGMA journal_mode = PERSIST; PRAGMA cache_size = -512");
  return database;
}

void remove_database(const fs::path& file) {
  unlink(file.c_str());
  unlink((file.string() + "-journal").c_str());
}

}  // namespace

RunWriter::RunWriter(const fs::path& file, const RunInfo& info)
    : file_(fs::absolute(file)),
      folder_lock_(lock_folder(file_.parent_path())),
      handle_(create_file(file)),
      database_(open_database(file)) {
  try {
    database_.execute(fmt::format("BEGIN; PRAGMA application_id = {}; PRAGMA user_version = {}; {}",
                                  file_format::kApplicationId, file_format::kVersion, file_format::kSchema)
                          .c_str());
    put_info(info);
    write_pending();
    database_.set_patience(2000);
    database_.execute("COMMIT");
    database_.set_patience(kWriterPatienceMs);
  } catch (const DatabaseError& error) {
    database_.roll_back();
    remove_database(file_);
    throw Error(fmt::format("cannot write {}: {}; choose another folder with --out", file.string(), error.what()));
  }
}

RunWriter::~RunWriter() {
  if (deleted()) return;
  try {
    database_.execute("PRAGMA journal_mode = DELETE");
  } catch (const DatabaseError&) {
    // The spent journal stays, and readers ignore it.
  }
}

void RunWriter::put(const DocumentKey& key, std::string json) { documents_[key] = std::move(json); }

void RunWriter::put_info(const RunInfo& info) { put({file_format::kWholeRun, "run", 0}, to_document(info)); }

void RunWriter::put_rank(int process, const Rank& rank) { put({process, "process", 0}, to_document(rank)); }

void RunWriter::put_segment(int process, int64_t index, const Segment& segment) {
  put({process, "segment", index}, to_document(segment));
}

void RunWriter::put_site(int process, int64_t key, const Site& site) {
  put({process, "site", site.segment << kSegmentShift | key}, to_document(site));
}

void RunWriter::put_stack(int process, int64_t key, const Stack& stack) {
  put({process, "stack", stack.segment << kSegmentShift | key}, to_document(stack));
}

void RunWriter::put_note(int process, int64_t key, const Note& note) { put({process, "note", key}, to_document(note)); }

void RunWriter::put_window(int process, int64_t key, const KernelWindow& window) {
  put({process, "window", key}, to_document(window));
  const auto add = [&](std::string_view stream, const auto& rows) {
    for (const auto& row : rows) append(streams_[{process, stream, std::to_string(key)}], key, file_format::pack(row));
  };
  add("kernels", window.kernels);
  add("work", window.work);
  add("idle", window.idle);
  add("spans", window.spans);
}

void RunWriter::add_gpu_step(int process, const GpuStep& step) {
  append(streams_[{process, "gpu", ""}], step.time_ns, file_format::pack(step));
}

void RunWriter::append(Stream& stream, int64_t key, const file_format::Row& row) {
  overflowed_ = overflowed_ || pending_bytes_ > kMaxPendingBytes;
  if (overflowed_) return;
  if (stream.chunks.empty() || stream.chunks.back().data.size() >= kChunkBytes) {
    stream.chunks.push_back({.id = next_chunk_id_++, .first_row = stream.row_count});
    stream.previous = {};
    pending_bytes_ += kChunkBytes;
  }
  Chunk& chunk = stream.chunks.back();
  file_format::encode_row(row, stream.previous, chunk.data);
  chunk.last_key = std::max(chunk.last_key, key);
  chunk.written = false;
  ++chunk.row_count;
  ++stream.row_count;
}

void RunWriter::add_step(int process, const Step& step) {
  Stream& stream = streams_[{process, "steps", ""}];
  const int64_t number = stream.row_count;
  append(stream, number, file_format::pack(step));
  if (step.has_loss) add_loss(process, {number, step.loss});
}

void RunWriter::add_loss(int process, Point point) {
  append(streams_[{process, "loss", ""}], point.step, file_format::pack(point));
}

void RunWriter::add_scalar(int process, const std::string& name, Point point) {
  append(streams_[{process, "scalar", name}], point.step, file_format::pack(point));
}

void RunWriter::add_named_phase(int process, const std::string& name, Point point) {
  append(streams_[{process, "phase", name}], point.step, file_format::pack(point));
}

void RunWriter::add_memory(int process, const MemorySample& sample) {
  append(streams_[{process, "memory", ""}], sample.time_ns, file_format::pack(sample));
}

void RunWriter::add_sensors(int process, const SensorSample& sample) {
  append(streams_[{process, "sensors", ""}], sample.time_ns, file_format::pack(sample));
}

void RunWriter::put_provisional_steps(int process, const std::vector<Step>& steps) {
  streams_.erase({process, "provisional", ""});
  void_chunks_[{process, "provisional"}] = 0;
  for (const Step& step : steps) {
    const file_format::ProvisionalStep row{step, step.has_loss ? std::optional(step.loss) : std::nullopt};
    append(streams_[{process, "provisional", ""}], 0, file_format::pack(row));
  }
}

RunWriter::Bookmark RunWriter::bookmark(int process) const {
  Bookmark bookmark{process, next_chunk_id_};
  for (const auto& [key, stream] : streams_) {
    if (std::get<0>(key) != process || !is_by_step(std::get<1>(key)) || stream.chunks.empty()) continue;
    bookmark.streams[key] = {{stream.chunks.back()}, stream.previous, stream.row_count};
  }
  return bookmark;
}

void RunWriter::rewind(const Bookmark& bookmark, int64_t first_segment) {
  const int process = bookmark.process;
  std::erase_if(streams_, [&](const auto& entry) {
    const StreamKey& key = entry.first;
    return std::get<0>(key) == process && is_by_step(std::get<1>(key)) && !bookmark.streams.contains(key);
  });
  for (const auto& [key, then] : bookmark.streams) {
    Stream& stream = streams_[key];
    const Chunk& open = then.chunks.back();
    std::erase_if(stream.chunks, [&open](const Chunk& chunk) { return chunk.id >= open.id; });
    stream.chunks.emplace_back(open).written = false;
    stream.previous = then.previous;
    stream.row_count = then.row_count;
  }
  for (const std::string_view stream : kStreamsByStep) {
    lower_to(void_chunks_, std::pair(process, stream), bookmark.next_chunk_id);
  }
  lower_to(void_segments_, process, first_segment);
  std::erase_if(documents_, [&](const auto& entry) {
    const auto& [owner, kind, key] = entry.first;
    const bool is_line = kind == "site" || kind == "stack";
    const bool is_void = is_line ? key >> kSegmentShift >= first_segment : kind == "segment" && key >= first_segment;
    return owner == process && is_void;
  });
}

void RunWriter::delete_taken_back() {
  for (const auto& [stream, first_id] : void_chunks_) {
    database_.prepare("DELETE FROM chunks WHERE process = ? AND stream = ? AND id >= ?")
        .with(stream.first, stream.second, first_id)
        .next();
  }
  for (const auto& [process, first] : void_segments_) {
    Statement remove = database_.prepare("DELETE FROM documents WHERE process = ? AND kind = ? AND key >= ?");
    remove.with(process, "segment", first).next();
    remove.with(process, "site", first << kSegmentShift).next();
    remove.with(process, "stack", first << kSegmentShift).next();
  }
}

void RunWriter::write_pending() {
  delete_taken_back();
  Statement put_document = database_.prepare(kPutDocument);
  for (const auto& [key, json] : documents_) {
    put_document.with(std::get<0>(key), std::get<1>(key), std::get<2>(key), json).next();
  }
  Statement put_chunk = database_.prepare("INSERT OR REPLACE INTO chunks VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?)");
  for (const auto& [key, stream] : streams_) {
    for (const Chunk& chunk : stream.chunks) {
      if (chunk.written) continue;
      put_chunk
          .with(chunk.id, std::get<0>(key), std::get<1>(key), std::get<2>(key), chunk.last_key, chunk.first_row,
                chunk.row_count, file_format::checksum(chunk.data), Blob{chunk.data})
          .next();
    }
  }
}

bool RunWriter::deleted() const {
  struct stat ours {};
  struct stat named {};
  if (stat(file_.c_str(), &named) != 0) return errno == ENOENT || errno == ENOTDIR;
  return fstat(handle_.get(), &ours) == 0 && (ours.st_ino != named.st_ino || ours.st_dev != named.st_dev);
}

void RunWriter::restore_if_deleted() {
  if (!deleted()) return;
  std::error_code failure;
  if (!displaced_ && fs::exists(file_, failure)) {
    file_ = fs::path(fmt::format("{}-{}", file_.parent_path().string(), getpid())) / file_.filename();
    displaced_ = true;
  }
  fs::create_directories(file_.parent_path(), failure);
  folder_lock_.close();
  folder_lock_ = lock_folder(file_.parent_path());
  try {
    Fd copy = create_file(file_);
    if (!copy_content(handle_, copy)) throw DatabaseError(0, std::strerror(errno));
    database_ = open_database(file_);
    handle_ = std::move(copy);
    restored_ = true;
  } catch (const Error& error) {
    throw DatabaseError(0, error.what());
  } catch (const DatabaseError&) {
    remove_database(file_);
    throw;
  }
}

void RunWriter::commit() {
  try {
    database_.execute("BEGIN IMMEDIATE");
    write_pending();
    database_.execute("COMMIT");
  } catch (const DatabaseError&) {
    database_.roll_back();
    throw;
  }
  void_chunks_.clear();
  void_segments_.clear();
  documents_.clear();
  pending_bytes_ = 0;
  std::erase_if(streams_, [this](const auto& entry) { return ended_.contains(std::get<0>(entry.first)); });
  ended_.clear();
  for (auto& [key, stream] : streams_) {
    if (stream.chunks.empty()) continue;
    stream.chunks.erase(stream.chunks.begin(), stream.chunks.end() - 1);
    stream.chunks.back().written = true;
  }
}

void RunWriter::commit_info() {
  const auto info = documents_.find({file_format::kWholeRun, "run", 0});
  if (info != documents_.end())
    database_.prepare(kPutDocument).with(file_format::kWholeRun, "run", 0, info->second).next();
}

}  // namespace torchpulse
