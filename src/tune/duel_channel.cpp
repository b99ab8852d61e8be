#include "tune/duel_channel.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/secrets.h"
#include "base/units.h"

namespace torchpulse::tune {
namespace {

DuelReport parse_duel_report(const Json& json) {
  DuelReport report{.best = json.at("best").get<Times>(),
                    .candidate = json.at("candidate").get<Times>(),
                    .is_cut = json.at("is_cut"),
                    .finite = json.at("finite"),
                    .agreement = parse_agreement(json.at("agreement"))};
  for (const auto& [name, reason] : json.at("left_out").items())
    report.left_out[name] = text_without_secrets(reason.get<std::string>());
  return report;
}

}  // namespace

DuelChannel::DuelChannel(fs::path folder, const Duelling& duelling) : folder_(std::move(folder)), duelling_(duelling) {
  send(duelling.first);
}

void DuelChannel::serve(double process_s) {
  const std::string text = try_read_file(folder_ / "duels.jsonl", 16 * kMiB).value_or("");
  for (size_t end = 0; (end = text.find('\n', read_)) != text.npos;) {
    const Json json = parse_json(text.substr(read_, end - read_), "a trial's report");
    read_ = end + 1;
    send(duelling_.next(parse_duel_report(json), process_s));
  }
}

void DuelChannel::send(const std::optional<DuelOrder>& order) {
  Json json;
  if (order) {
    json = {{"best", settings_json(order->best)},
            {"candidate", settings_json(order->candidate)},
            {"is_new", order->is_new},
            {"compares", order->compares},
            {"settling_steps", order->settling_steps},
            {"steps", order->steps},
            {"pairs", order->pairs}};
  }
  write_file(folder_ / fmt::format("order-{}.json", orders_++), dump_json(json, -1));
}

std::vector<Agreement> parse_agreement(const Json& models) {
  std::vector<Agreement> agreement;
  for (const Json& model : models) {
    agreement.push_back({model.at("model"), model.at("outputs"), model.at("gradients"), model.at("output_chance"),
                         model.at("gradient_chance")});
  }
  return agreement;
}

}  // namespace torchpulse::tune
