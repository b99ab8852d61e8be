#include "present/html/script_section.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/units.h"
#include "present/html/parts.h"
#include "store/notes.h"

namespace torchpulse::html {
namespace {

struct ScriptPart {
  std::string kind;
  NoteText name;
  std::vector<std::string> facts;  // empty ones are left out
  std::optional<Location> location;
};

std::string count_of(NoteCount count, std::string_view one, std::string_view many) {
  return count ? fmt::format("{} {}", format_count(*count), *count == 1 ? one : many) : "";
}

std::string said_if(const NoteFlag& flag, const char* words) { return flag.is_true() ? words : ""; }

// The largest first. A model that both trains and evaluates has two notes, and is listed as it trains.
std::vector<ScriptPart> listed_models(const Rank& rank) {
  std::vector<ModelNote> models;
  for (const ModelNote& model : notes_of<ModelNote>(rank)) {
    const auto is_same = [&model](const ModelNote& other) { return model.id && other.module() == model.module(); };
    const auto known = std::find_if(models.begin(), models.end(), is_same);
    if (known == models.end()) {
      models.push_back(model);
    } else if (model.training.is_true()) {
      *known = model;
    }
  }
  std::stable_sort(models.begin(), models.end(), [](auto& a, auto& b) { return a.parameters > b.parameters; });
  std::vector<ScriptPart> parts;
  parts.reserve(models.size());
  for (const ModelNote& model : models) {
    parts.push_back({"Model",
                     model.class_name,
                     {count_of(model.parameters, "parameter", "parameters"), model.dtype.value_or(""),
                      model.autocast ? *model.autocast + " autocast" : "", model.device ? "on " + *model.device : "",
                      said_if(model.compiled, "compiled")},
                     model.location});
  }
  return parts;
}

std::vector<ScriptPart> listed_optimizers(const Rank& rank) {
  std::vector<ScriptPart> parts;
  for (const OptimizerNote& optimizer : notes_of<OptimizerNote>(rank)) {
    parts.push_back({"Optimizer",
                     optimizer.class_name,
                     {count_of(optimizer.tensors, "tensor", "tensors"), said_if(optimizer.fused, "fused"),
                      said_if(optimizer.foreach, "foreach")},
                     optimizer.location});
  }
  return parts;
}

std::vector<ScriptPart> listed_loaders(const Rank& rank) {
  std::vector<ScriptPart> parts;
  for (const LoaderNote& loader : notes_of<LoaderNote>(rank)) {
    parts.push_back({"Loader",
                     loader.dataset,
                     {said_if(loader.training, "feeds the steps"),
                      loader.batch_size ? "batch of " + format_count(*loader.batch_size) : "",
                      count_of(loader.length, "batch", "batches"), count_of(loader.num_workers, "worker", "workers"),
                      said_if(loader.persistent_workers, "persistent"), said_if(loader.pin_memory, "pinned memory")},
                     loader.location});
  }
  return parts;
}

}  // namespace

Html script_section(const Rank& rank) {
  constexpr size_t kMostOfKind = 6;
  Table table({{"Part"}, {"Class"}, {"Line", "words optional"}});
  size_t left_out = 0;
  for (std::vector<ScriptPart> parts : {listed_models(rank), listed_optimizers(rank), listed_loaders(rank)}) {
    left_out += std::max(parts.size(), kMostOfKind) - kMostOfKind;
    parts.resize(std::min(parts.size(), kMostOfKind));
    for (ScriptPart& part : parts) {
      std::erase(part.facts, "");
      const std::string facts = fmt::format("{}", fmt::join(part.facts, " · "));
      table.add({text(part.kind), markup("{}<small>{}</small>", code(part.name.value_or("")), facts),
                 part.location ? code(file_and_line(*part.location)) : Html{}});
    }
  }
  Html content = card(table.html(), "script");
  if (left_out > 0) content += notices({fmt::format("{} more are in report --json, under setup.", left_out)});
  return section("Model, optimizer and loaders", content);
}

}  // namespace torchpulse::html
