// Run files, as bytes and as content. Checksums stop nearly every changed byte, so the second form is JSON, from which
// a file with right checksums is made: {"documents": [[process, kind, json]], "chunks": [[process, stream, name,
// rows]]}.
#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/units.h"
#include "fuzz/targets.h"
#include "present/export/export.h"
#include "present/html/html.h"
#include "present/terminal/compare_text.h"
#include "present/terminal/report_text.h"
#include "present/top/run_watcher.h"
#include "store/reader.h"
#include "store/writer.h"

namespace torchpulse::fuzz {
namespace {

// Real runs, which reach the rules, and one that has every stream.
std::vector<fs::path> sample_files() {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(fs::path(TORCHPULSE_SOURCE_DIR) / "tests/fixtures")) {
    if (entry.path().extension() == ".db") files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::string content_of(const fs::path& file) {
  constexpr size_t kRowsKept = 40;
  Database database(file, 1000);
  Json documents = Json::array(), chunks = Json::array();
  for (auto row = database.prepare("SELECT process, kind, json FROM documents WHERE kind != 'window' OR key = 0");
       row.next();) {
    documents.push_back(Json::array({row.integer(0), row.bytes(1), Json::parse(row.bytes(2))}));
  }
  for (auto row = database.prepare("SELECT process, stream, name, data FROM chunks WHERE first_row = 0 AND (stream != "
                                   "'kernels' OR name = '0')");
       row.next();) {
    Json rows = Json::array();
    file_format::decode_rows(row.bytes(3), [&rows](const file_format::Row& cells) {
      const auto used = std::find_if(cells.rbegin(), cells.rend(), [](uint64_t cell) { return cell != 0; }).base();
      if (rows.size() < kRowsKept) rows.push_back(std::vector(cells.begin(), used));
    });
    chunks.push_back(Json::array({row.integer(0), row.bytes(1), row.bytes(2), rows}));
  }
  return dump_json({{"documents", documents}, {"chunks", chunks}}, -1);
}

void write_content(const Json& content, const fs::path& file) {
  RunWriter(file, {}).commit();
  Database database(file, 0);
  database.execute("PRAGMA synchronous = OFF; BEGIN; DELETE FROM documents");
  std::map<std::pair<int64_t, std::string>, int64_t> keys;
  for (const Json& document : content.at("documents")) {
    const std::pair place(document.at(0).get<int64_t>(), document.at(1).get<std::string>());
    const std::string json = dump_json(document.at(2), -1);
    database.prepare("INSERT INTO documents VALUES(?, ?, ?, ?)")
        .with(place.first, place.second, keys[place]++, json)
        .next();
  }
  for (const Json& chunk : content.at("chunks")) {
    const std::string stream = chunk.at(1), name = chunk.at(2);
    std::string data;
    file_format::Row previous{};
    for (const Json& cells : chunk.at(3)) {
      file_format::Row row{};
      for (size_t i = 0; i < std::min(cells.size(), row.size()); ++i) {
        if (cells.at(i).is_number_integer()) row[i] = cells[i];
      }
      file_format::encode_row(row, previous, data);
    }
    const auto count = static_cast<int64_t>(chunk[3].size());
    database.prepare("INSERT INTO chunks VALUES(NULL, ?, ?, ?, ?, 0, 0, ?, ?)")
        .with(chunk[0].get<int64_t>(), stream, name, count - 1, file_format::checksum(data), Blob{data})
        .next();
  }
  database.execute("COMMIT");
}

bool load_and_present(const fs::path& folder) {
  if (!accepted([&] { load_run(folder); })) return false;
  accepted([&] { present_run(folder); });
  return true;
}

}  // namespace

void present_run(const fs::path& folder) {
  const Run run = load_run(folder);
  const Report report = analyze(run);
  const Json json = report_json(run, report);
  double shares = 0;
  for (const Json& share : json.at("phases")) shares += share.is_number() ? share.get<double>() : 0;
  require(shares == 0 || std::abs(shares - 1) < 1e-3, "the phases sum to the wall time");
  require(report_text(run, report, {}).find('\033') == std::string::npos, "a run's text cannot steer the terminal");
  run_page(run, report);
  export_csv(run, folder / "steps.csv");
  export_perfetto(run, folder / "trace");
  export_tensorboard(run, report, folder / "tensorboard");

  const Run end = load_run(folder, {.last_steps = 1});
  top::rank_now(end.main(), end.info, 0);
  top::loss_trend(end.main());

  static const Run other = load_run(sample_files().front());
  static const Report other_report = analyze(other);
  const Comparison comparison = compare_runs(other, other_report, run, report);
  comparison_json(comparison);
  require(compare_text(comparison, {}).find('\033') == std::string::npos, "a run's text cannot steer the terminal");
  compare_page(other, run, comparison);
}

std::vector<std::string> run_file_seeds() { return {read_file(sample_files().front(), kMiB)}; }

bool fuzz_run_file(std::string_view input) {
  const TemporaryFolder folder;
  write_file(folder.path() / "run.db", input);
  return load_and_present(folder.path());
}

std::vector<std::string> run_content_seeds() {
  std::vector<std::string> seeds;
  for (const fs::path& file : sample_files()) seeds.push_back(content_of(file));
  return seeds;
}

bool fuzz_run_content(std::string_view input) {
  const TemporaryFolder folder;
  try {
    write_content(parse_json(input, "the input"), folder.path() / "run.db");
  } catch (const std::exception&) {
    return false;
  }
  return load_and_present(folder.path());
}

}  // namespace torchpulse::fuzz
