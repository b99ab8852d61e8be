#pragma once

#include <map>
#include <set>
#include <tuple>

#include "store/database.h"
#include "store/file_format.h"

namespace torchpulse {

// Writes one run file. What is put or added waits in memory until commit(). `process` numbers the Python processes of
// the run; the reader decides which of them are its ranks.
class RunWriter {
 public:
  // Throws Error if the file exists or cannot be created.
  RunWriter(const fs::path& file, const RunInfo& info);
  RunWriter(const RunWriter&) = delete;
  RunWriter& operator=(const RunWriter&) = delete;
  ~RunWriter();

  void put_info(const RunInfo& info);
  void put_rank(int process, const Rank& rank);
  void put_segment(int process, int64_t index, const Segment& segment);
  // The key must be unique within the site's segment, and below 2 to the 40th.
  void put_site(int process, int64_t key, const Site& site);
  void put_stack(int process, int64_t key, const Stack& stack);
  void put_note(int process, int64_t key, const Note& note);
  void put_window(int process, int64_t key, const KernelWindow& window);

  void add_step(int process, const Step& step);  // with its loss, if it has one
  void add_loss(int process, Point point);
  void add_scalar(int process, const std::string& name, Point point);
  void add_named_phase(int process, const std::string& name, Point point);
  void add_memory(int process, const MemorySample& sample);
  void add_gpu_step(int process, const GpuStep& step);
  void add_sensors(int process, const SensorSample& sample);
  // The steps after those added, as they stand for now. Each call replaces the last.
  void put_provisional_steps(int process, const std::vector<Step>& steps);

  // Later evidence can change what the steps were. rewind() takes back the steps, losses, named phases, scalars and
  // memory samples added since a bookmark, and the segments from `first_segment` on with their sites. Later bookmarks
  // are then void.
  struct Bookmark;
  Bookmark bookmark(int process) const;
  void rewind(const Bookmark& bookmark, int64_t first_segment);

  // Nothing more of this process will come.
  void end_process(int process) { ended_.insert(process); }

  // All or nothing. On failure it throws DatabaseError, and everything still waits for the next call.
  void commit();
  // Writes the run's info alone, which needs no more room on the disk.
  void commit_info();
  // Waits this long for a reader's lock.
  void set_patience(int milliseconds) { database_.set_patience(milliseconds); }

  // Too much waited in vain, and later rows are dropped, so that memory stays bounded.
  bool overflowed() const { return overflowed_; }

  // Whether the file is no longer at its path. No commit succeeds until it is restored.
  bool deleted() const;
  // Writes the file again, whole; beside its folder if another run has taken the path. Throws DatabaseError.
  void restore_if_deleted();
  bool restored() const { return restored_; }
  bool displaced() const { return displaced_; }
  const fs::path& file() const { return file_; }

 private:
  struct Chunk {
    int64_t id = 0, last_key = 0, first_row = 0, row_count = 0;
    std::string data;
    bool written = false;
  };
  struct Stream {
    std::vector<Chunk> chunks;  // the last is open
    file_format::Row previous{};
    int64_t row_count = 0;
  };
  using StreamKey = std::tuple<int, std::string_view, std::string>;
  using DocumentKey = std::tuple<int64_t, std::string_view, int64_t>;

  void append(Stream& stream, int64_t key, const file_format::Row& row);
  void put(const DocumentKey& key, std::string json);
  void delete_taken_back();
  void write_pending();

  fs::path file_;
  Fd folder_lock_;
  // Apple's SQLite gives up on a deleted file, so it is restored from this. Closing it would drop SQLite's locks, so
  // it outlives the database.
  Fd handle_;
  Database database_;
  std::map<StreamKey, Stream> streams_;
  std::map<DocumentKey, std::string> documents_;
  // What to delete from the file: by process and stream, the chunks from an id on; by process, segments from one on.
  std::map<std::pair<int, std::string_view>, int64_t> void_chunks_;
  std::map<int, int64_t> void_segments_;
  std::set<int> ended_;
  int64_t next_chunk_id_ = 1;
  size_t pending_bytes_ = 0;
  bool overflowed_ = false, restored_ = false, displaced_ = false;
};

struct RunWriter::Bookmark {
  int process = 0;
  int64_t next_chunk_id = 0;
  std::map<StreamKey, Stream> streams;  // each with its open chunk alone
};

}  // namespace torchpulse
