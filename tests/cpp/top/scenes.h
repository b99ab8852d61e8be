// Made-up machines and runs, for the tests of top and serve.
#pragma once

#include "base/clock.h"
#include "base/units.h"
#include "present/top/scene.h"

namespace torchpulse::top::scenes {

inline RunNow slow_run() {
  RankNow rank{.pid = 4242, .steps = 1204, .step_ms = 75.5, .steps_per_s = 13.25, .samples_per_s = 847.7};
  rank.phases = ByPhase<double>{{0.70, 0.02, 0.10, 0.14, 0.02, 0, 0, 0, 0, 0.02}};
  rank.loss = 1.79;
  rank.gpu_busy = 0.24;
  rank.allocated_bytes = 3 * kGiB / 2;
  rank.since_step_ns = 50 * kMillisecond;
  return {.id = "20260101-120000-train",
          .folder = "/runs/20260101-120000-train",
          .name = "train.py",
          .device = "cuda",
          .start_unix_ns = 1'767'268'800 * kSecond,
          .duration_ns = 95 * kSecond,
          .ranks = {rank},
          .findings = {{"input-bound",
                        Severity::warning,
                        3.3,
                        {},
                        Location{"src/train.py", 34},
                        "The GPU waits for data for 70% of each step, and the loader has no workers.",
                        "Pass num_workers=8 to the DataLoader."},
                       {"full-precision", Severity::info, {}, {}, {}, "The model runs in FP32.", "Try bf16."}},
          .loss_trend = {2.4, 2.2, 2.0, 1.9, 1.85, 1.8}};
}

inline HostReading linux_host(int second) {
  return {"Test CPU", 16, (second % 10) / 10.0, 20 * kGiB, 64 * kGiB, 0, 0, "normal"};
}

inline Scene nvidia(int gpu_count = 1) {
  Scene scene{.title = "trainer", .runs = {slow_run()}};
  for (int second = 0; second < 60; ++second) {
    Reading reading{.time_ns = second * kSecond, .host = linux_host(second)};
    for (int index = 0; index < gpu_count; ++index) {
      const double busy = ((second + 3 * index) % 20) / 20.0;
      GpuReading gpu{"NVIDIA H100 80GB HBM3",
                     "ab-" + std::to_string(index),
                     index,
                     16896,
                     busy,
                     1755,
                     1980,
                     100 + 500 * busy,
                     700,
                     61,
                     (second + 1) * kGiB,
                     {},
                     80 * kGiB,
                     0.64,
                     0.25};
      gpu.throttle = Throttle{.power = index == 0};
      gpu.processes = {{77 + index, "Xorg", 0.0, 4 * kMiB}, {4242 + index, "python", busy, 59 * kGiB}};
      reading.gpus.push_back(gpu);
    }
    scene.add(reading);
  }
  return scene;
}

inline Scene apple() {
  Scene scene{.title = "replay of m4.json", .replay = true};
  for (int second = 0; second < 30; ++second) {
    Reading reading{.host = {"Apple M4", 10, 0.2, 12 * kGiB, 16 * kGiB, kGiB, {}, "warning", "nominal", false, true}};
    reading.host.ane_power_w = 0;
    GpuReading gpu{.name = "Apple M4", .cores = 10, .busy = 0.56, .clock_mhz = 338, .power_w = 0.3 + (second % 4)};
    if (second / 3 == 8) gpu.busy.reset();
    gpu.processes = {{669, "python", 0.42}, {170, "WindowServer", 0.03}};
    reading.gpus = {gpu};
    reading.absent = {{"gpu.memory_used_bytes", "the driver has no statistics"},
                      {"host.cpu_power_w", "its counter stands still"}};
    scene.add(reading);
  }
  return scene;
}

inline Scene no_gpu() {
  Scene scene{.title = "laptop", .runs = {slow_run()}};
  scene.runs[0].device = "cpu";
  scene.runs[0].findings.clear();
  RankNow& rank = scene.runs[0].ranks[0];
  rank = {.steps = 7, .phases = rank.phases, .process_bytes = kGiB, .since_step_ns = 42 * kSecond, .paused = true};
  for (int second = 0; second < 60; ++second) {
    scene.add({.host = linux_host(second), .absent = {{"gpu", "no NVIDIA driver is installed"}}});
  }
  return scene;
}

}  // namespace torchpulse::top::scenes
