#include "cli/arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/error.h"

namespace torchpulse {

Arguments::Arguments(const std::string& verb, const std::string& summary, std::vector<std::string> words)
    : usage_hint_(fmt::format("see torchpulse {} --help", verb)),
      app_(std::make_unique<CLI::App>(summary, "torchpulse " + verb)),
      words_(std::move(words)) {}

Arguments::~Arguments() = default;

void Arguments::flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
}

void Arguments::option(const std::string& name, const std::string& kind, std::string& value, const std::string& help) {
  const auto set = [name, kind, &value](const std::string& text) {
    if (text.empty()) throw Error(fmt::format("{} needs a {}, and got an empty word", name, kind));
    value = text;
  };
  app_->add_option_function<std::string>(name, set, help)->type_name(kind);
}

void Arguments::number(const std::string& name, const std::string& kind, std::optional<double>& value, double lowest,
                       double highest, const std::string& help) {
  const auto set = [=, &value](const std::string& text) {
    char* end = nullptr;
    value = std::strtod(text.c_str(), &end);
    if (text.empty() || *end != '\0' || !(*value >= lowest && *value <= highest)) {
      throw Error(fmt::format("{} needs a number from {:g} to {:g}, not '{}'", name, lowest, highest, text));
    }
  };
  app_->add_option_function<std::string>(name, set, help)->type_name(kind);
}

void Arguments::size(const std::string& name, std::optional<int64_t>& bytes, const std::string& help) {
  const auto set = [name, &bytes](const std::string& text) {
    constexpr std::string_view kPrefixes = "kmgt";
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    const std::string unit = CLI::detail::to_lower(CLI::detail::trim_copy(end));
    const size_t power = unit.empty() ? kPrefixes.npos : kPrefixes.find(unit.front());
    const std::string rest = power == kPrefixes.npos ? "?" : unit.substr(1);
    if (!(number > 0 && number < 1e6) || !(rest.empty() || rest == "b" || rest == "ib"))
      throw Error(fmt::format("{} needs a size with its unit, such as 8GiB or 512MiB, not '{}'", name, text));
    bytes = std::llround(std::ldexp(number, 10 * static_cast<int>(power + 1)));
  };
  app_->add_option_function<std::string>(name, set, help)->type_name("SIZE");
}

void Arguments::choice(const std::string& name, const std::vector<std::string>& choices, std::string& value,
                       const std::string& help) {
  const auto set = [name, choices, &value](const std::string& text) {
    if (std::find(choices.begin(), choices.end(), text) == choices.end()) {
      throw Error(fmt::format("{} needs one of {}, not '{}'", name, fmt::join(choices, ", "), text));
    }
    value = text;
  };
  app_->add_option_function<std::string>(name, set, help)->type_name(fmt::format("{}", fmt::join(choices, "|")));
}

void Arguments::positional(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->type_name("");
}

void Arguments::positionals(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  app_->add_option(name, values, help)->type_name("");
}

void Arguments::command(std::vector<std::string>& words) {
  command_ = &words;
  app_->footer("After the options: SCRIPT.py [ARGS], -m MODULE [ARGS], -c CODE [ARGS], or -- COMMAND [ARGS]");
}

void Arguments::require(const std::string& name) { app_->get_option(name)->required(); }

void Arguments::take_command() {
  const auto is_ours = [](const std::string& word) {
    return word.starts_with('-') && word != "--" && word != "-m" && word != "-c" && word != "-u";
  };
  auto word = words_.begin();
  while (word != words_.end() && is_ours(*word)) {
    const CLI::Option* option = app_->get_option_no_throw(*word);
    ++word;
    if (option && option->get_expected_min() > 0 && word != words_.end()) ++word;
  }
  command_->assign(word != words_.end() && *word == "--" ? word + 1 : word, words_.end());
  words_.erase(word, words_.end());
}

void Arguments::parse() {
  if (command_) take_command();
  try {
    app_->parse(std::vector<std::string>(words_.rbegin(), words_.rend()));
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app_->help());
    throw HelpShown{};
  } catch (const CLI::ParseError& error) {
    throw Error(fmt::format("{}; {}", error.what(), usage_hint_));
  }
}

}  // namespace torchpulse
