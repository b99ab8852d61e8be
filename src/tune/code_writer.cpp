#include "tune/code_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace torchpulse::tune {
namespace {

void append_lines(std::vector<std::string>& lines, const std::vector<std::string>& more) {
  lines.insert(lines.end(), more.begin(), more.end());
}

}  // namespace

std::string python_value(const Value& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "True" : "False";
  return std::holds_alternative<std::string>(value) ? '"' + value_text(value) + '"' : value_text(value);
}

std::string CodeWriter::device_type() const {
  return setting<std::string>(recipe_.settings, "device").value_or(facts_.device.type);
}

Backend CodeWriter::backend() const {
  return backend_of(device_type(), facts_.torch_version, facts_.device.capability);
}

std::string CodeWriter::device() const { return device_type().empty() ? "device.type" : python_value(device_type()); }

std::string CodeWriter::batch_flag_words() const {
  return fmt::format("{}", fmt::join(with_batch_flag(recipe_, {}), " "));
}

bool CodeWriter::option(TrainingOption option, const std::string& value) {
  const auto keyword = option_under(framework(), option);
  if (keyword) argument(keyword->owner, keyword->argument(value));
  return keyword.has_value();
}

void CodeWriter::argument(std::string_view owner, const std::string& text) {
  auto call = std::find_if(arguments_.begin(), arguments_.end(), [&](const auto& one) { return one.first == owner; });
  if (call == arguments_.end()) call = arguments_.insert(call, {std::string(owner), {}});
  call->second.push_back(text);
}

CodeWriter::Lines CodeWriter::step() const {
  if (in_step_.empty() && around_model_.empty()) return {};
  Lines lines = {facts_.infers ? "# For each request:" : "# In each training step:"};
  append_lines(lines, in_step_);
  if (!around_model_.empty()) lines.push_back(around_model_);
  lines.emplace_back(around_model_.empty() ? "outputs = model(inputs)" : "    outputs = model(inputs)");
  append_lines(lines, after_model_);
  if (facts_.infers) return lines;
  lines.emplace_back("loss = loss_function(outputs, targets)");
  append_lines(lines, after_loss_);
  return lines;
}

std::vector<std::string> CodeWriter::lines() const {
  Lines lines = set_up_;
  for (const auto& [owner, texts] : arguments_) {
    lines.push_back(constructor_line(owner, fmt::format("{}", fmt::join(texts, ", "))));
  }
  append_lines(lines, after_options_);
  append_lines(lines, step());
  append_lines(lines, cautions_);
  return lines;
}

}  // namespace torchpulse::tune
