// The snapshot format, which is also what the sensor process speaks. docs/apple.md describes it.
#pragma once

#include <span>

#include "base/json_fwd.h"
#include "base/units.h"
#include "sensors/apple/raw.h"

namespace torchpulse::apple {

constexpr size_t kMaxSnapshotBytes = 32 * kMiB;
constexpr size_t kMaxSnapshotSamples = 10'000;

struct Snapshot {
  StaticInfo facts;
  std::vector<Sample> samples;
};

// These throw Error, naming the field. Unknown keys are ignored, and null counts as missing.
Snapshot parse_snapshot(const Json& document);
// Each adds the parts that `object` holds.
void parse_facts(const Json& object, StaticInfo& facts);
void parse_parts(const Json& object, Sample& sample);

// Replaces the names of the programs that use the GPU, unless every Mac has them.
void anonymise(Json& sample);

std::string to_hex(std::span<const uint8_t> bytes);

}  // namespace torchpulse::apple
