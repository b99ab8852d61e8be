#include "sensors/apple/sampler.h"

#include <poll.h>

#include <algorithm>

#include "sensors/apple/snapshot.h"

namespace torchpulse::apple {
namespace {

// The quick parts do not queue behind seconds of discovery, and Metal's memory goes with the process that asked it.
std::vector<std::vector<const char*>> first_groups(Scope scope) {
  std::vector<std::vector<const char*>> groups = {
      {"clients", "accelerator", "notify", "power_source"}, {"ioreport", "smc", "hid"}, {"sysctl", "pmgr", "metal"}};
  if (scope == Scope::wide) groups.front().push_back("kernel");  // otherwise mac_host.h reads it
  return groups;
}

}  // namespace

Sampler::Sampler(ChildOptions options) : options_(std::move(options)) {
  for (const auto& names : first_groups(options_.scope)) {
    std::vector<const Part*> parts;
    for (const char* name : names) {
      parts.push_back(&find_part(name));
      problems_[name] = "its discovery has not ended yet";
    }
    children_.emplace_back(options_, std::move(parts), 0);
  }
  pump();
}

void Sampler::take(const Part& part, Json line) {
  if (line.contains("problem")) {
    problems_[part.name] = line["problem"].get<std::string>();
  } else if (part.is_fact) {
    parse_facts({{part.name, line["value"]}}, facts_);
    raw_facts_[part.name] = std::move(line["value"]);
    problems_.erase(part.name);
  } else {
    problems_[part.name] = "macOS did not answer in time";
    if (line.contains("value")) answers_[part.name] = std::move(line);
  }
}

void Sampler::pump() {
  const SensorChild::LineHandler handler = [this](const Part& part, Json line) { take(part, std::move(line)); };
  for (SensorChild& child : children_) {
    while (const std::optional<SensorChild::Failure> failure = child.pump(handler)) {
      problems_[failure->part->name] = failure->reason;
      children_.emplace_back(options_, std::vector{failure->part}, child.failures() + 1);
    }
  }
}

bool Sampler::ready() {
  pump();
  return std::none_of(children_.begin(), children_.end(), [](const SensorChild& child) { return child.discovering(); });
}

void Sampler::await(std::vector<SensorChild*> asked, int64_t deadline_ns) {
  for (int64_t left_ns = 0; !asked.empty() && (left_ns = deadline_ns - now_ns()) > 0;) {
    std::vector<pollfd> streams;
    for (const SensorChild* child : asked) streams.push_back({child->answers_fd(), POLLIN, 0});
    poll(streams.data(), static_cast<nfds_t>(streams.size()), static_cast<int>(left_ns / kMillisecond) + 1);
    pump();
    std::erase_if(asked, [](const SensorChild* child) { return !child->at_work() || child->discovering(); });
  }
}

Json Sampler::sample(int64_t wait_ns) {
  pump();
  children_.remove_if([](const SensorChild& child) { return child.finished(); });
  const int64_t time_ns = now_ns();
  std::vector<SensorChild*> asked;
  for (SensorChild& child : children_) {
    if (child.request()) asked.push_back(&child);
  }
  await(std::move(asked), time_ns + wait_ns);

  Json sample = {{"time_ns", time_ns}};
  for (auto& [part, answer] : answers_) sample[part] = std::move(answer["value"]);
  for (auto& [part, answer] : answers_) sample["read_ns"][part] = answer["time_ns"];
  for (const auto& [part, problem] : problems_) {
    if (!answers_.contains(part)) sample["problems"][part] = problem;
  }
  answers_.clear();
  return sample;
}

}  // namespace torchpulse::apple
