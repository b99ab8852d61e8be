// Raw samples to readings. Nothing here touches the system, so a snapshot decodes on any machine as it did live.
#pragma once

#include "sensors/apple/decode/clients.h"
#include "sensors/apple/decode/rails.h"
#include "sensors/apple/decode/residency.h"

namespace torchpulse::apple {

// The GPU, and the host's fields that only a Mac has. Rates cover the time since the sample before.
class Decoder {
 public:
  void decode(const StaticInfo& facts, const Sample& sample, Reading& reading);

 private:
  // True if the GPU was off for the whole interval.
  bool decode_activity(const StaticInfo& facts, const Sample& sample, const Filler& fill, GpuReading& gpu);

  StateTimer residency_{kGpuStates};
  StateTimer heat_cap_{kGpuHeatCapStates};
  Rails rails_;
  ClientTimer clients_;
};

// The host's CPU and memory.
class HostDecoder {
 public:
  void decode(const StaticInfo& facts, const Sample& sample, Reading& reading);

 private:
  Maybe<double> cpu_busy(const Counters& kernel);

  Counters before_;
};

}  // namespace torchpulse::apple
