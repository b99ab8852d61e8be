#include <gmock/gmock.h>

#include <csignal>

#include "base/error.h"
#include "check/judge.h"
#include "check/kernel_history.h"
#include "check/kernel_limits.h"
#include "present/terminal/screens.h"

namespace torchpulse::check {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const KernelTable kSmallTable(R"(
# - func: commented(Tensor self) -> Tensor
- func: shared(Tensor self) -> Tensor
  dispatch:
    CPU, CUDA, MPS: shared  # a remark
- func: sparse_only(Tensor self) -> Tensor
  dispatch:
    CPU: dense
    # MPS: one day
    SparseCPU, SparseMPS: sparse
- func: _indices(Tensor self) -> Tensor
  dispatch:
    SparseCPU, SparseMPS: indices
- func: composite(Tensor self) -> Tensor
  variants: function
- func: generic(Tensor self) -> Tensor
  dispatch:
    CompositeExplicitAutogradNonFunctional: generic
- func: linalg_qr(Tensor A, str mode='reduced') -> (Tensor Q, Tensor R)
  structured_delegate: linalg_qr.out
- func: linalg_qr.out(Tensor A, *, Tensor(a!) Q) -> Tensor(a!)
  dispatch:
    CPU, CUDA: linalg_qr_out
- func: add.Tensor(Tensor self, Tensor other) -> Tensor
  structured_delegate: add.out
  dispatch:
    SparseCPU: add_sparse
- func: add.out(Tensor self, Tensor other, *, Tensor(a!) out) -> Tensor(a!)
  ufunc_inner_loop:
    Generic: add (AllAndComplex)
  dispatch:
    MPS: add_out_mps
- func: _linalg_svd(Tensor A) -> Tensor
  dispatch:
    CPU: svd
)");

TEST(KernelTable, JudgesEachKindOfEntry) {
  for (const char* runs : {"shared", "_indices", "composite", "generic", "add.Tensor", "commented", "unknown"}) {
    EXPECT_EQ(kSmallTable.missing_kernel(runs), std::nullopt) << runs;
  }
  EXPECT_EQ(kSmallTable.missing_kernel("sparse_only"), "sparse_only");
  EXPECT_EQ(kSmallTable.missing_kernel("linalg_qr"), "linalg_qr.out");
  EXPECT_THROW(KernelTable::of_installation("/no/such/torchgen"), Error);
}

TEST(KernelHistory, GivesTheFirstLaterRelease) {
  EXPECT_EQ(kernel_arrival("_fused_adam_", {2, 4}), (Release{2, 5}));
  EXPECT_EQ(kernel_arrival("isin.Tensor_Scalar", {2, 4}), (Release{2, 8}));
  EXPECT_EQ(kernel_arrival("_foreach_add_.List", {2, 1}), (Release{2, 4}));
  EXPECT_EQ(kernel_arrival("adaptive_max_pool3d.out", {2, 1}), std::nullopt);
}

TEST(KernelLimits, HoldOnlyForTheirArgumentsAndReleases) {
  const auto pool = [](int in, int out) {
    return Json{{"self", {{"shape", {1, 3, in, in}}}}, {"result", {{"shape", {1, 3, out, out}}}}};
  };
  EXPECT_TRUE(broken_limit("_adaptive_avg_pool2d", pool(10, 7), {2, 15}));
  EXPECT_FALSE(broken_limit("_adaptive_avg_pool2d", pool(10, 7), {2, 16}));
  EXPECT_FALSE(broken_limit("_adaptive_avg_pool2d", pool(14, 7), {2, 10}));
  EXPECT_FALSE(broken_limit("_adaptive_avg_pool2d", pool(1, 7), {2, 10}));
  const Json half = {{"dtype", "bfloat16"}}, full = {{"dtype", "float32"}};
  EXPECT_TRUE(broken_limit("_to_copy", {{"self", full}, {"result", half}}, {2, 2}));
  EXPECT_FALSE(broken_limit("cat", {{"tensors", Json::array({half})}, {"result", half}}, {2, 2}));
}

TEST(KernelLimits, KnowTypesAndOptionsByRelease) {
  const Json long_self = {{"dtype", "int64"}}, complex = {{"dtype", "complex64"}}, real = {{"dtype", "float32"}};
  const Json float8 = {{"dtype", "float8_e4m3fn"}}, float8_on_cpu = {{"dtype", "float8_e4m3fn"}, {"on_cpu", true}};
  const std::tuple<const char*, Json, int> last_rejected[] = {
      {"clone", {{"self", float8_on_cpu}, {"result", float8}}, 14},
      {"scatter_reduce.two", {{"self", long_self}, {"reduce", "amax"}}, 12},
      {"gather", {{"sparse_grad", true}}, 12},
      {"gather", {{"self", complex}, {"result", complex}}, 11},
      {"linalg_vector_norm", {{"self", complex}, {"result", real}}, 11},
      {"index_put_", {{"self", long_self}, {"accumulate", true}, {"result", long_self}}, 7},
      {"div.Tensor_mode", {{"rounding_mode", "trunc"}, {"result", {{"dtype", "float16"}}}}, 7},
  };
  for (const auto& [op, arguments, minor] : last_rejected) {
    EXPECT_TRUE(broken_limit(op, arguments, {2, minor})) << op;
    EXPECT_FALSE(broken_limit(op, arguments, {2, minor + 1})) << op;
    EXPECT_FALSE(broken_limit(op, {{"self", real}, {"result", real}}, {2, minor})) << op;
  }
  Json summing = {{"accumulate", true}, {"result", real}};
  EXPECT_FALSE(broken_limit("index_put", summing, {2, 13}));
  summing["must_be_deterministic"] = true;
  EXPECT_TRUE(broken_limit("index_put", summing, {2, 13}));
}

Trace trace_of(std::vector<Json> facts, const char* fallback = "0") {
  facts.push_back({{"kind", "torch"}, {"version", "2.10.0"}, {"fallback", fallback}});
  return {.facts = facts};
}

Json fact_at(int line, Json fact) {
  fact.update({{"file", "/elsewhere/train.py"}, {"line", line}});
  return fact;
}

Json op_at(int line, const char* op, bool on_gpu = true, const char* call = "") {
  return fact_at(line, {{"kind", "op"}, {"op", op}, {"on_gpu", on_gpu}, {"call", call}});
}

Json cuda_at(int line, const char* effect, const char* source = "") {
  return fact_at(line, {{"kind", "cuda"}, {"call", "torch.cuda.x"}, {"effect", effect}, {"source", source}});
}

std::vector<std::string> outline(const CheckResult& result) {
  std::vector<std::string> lines;
  for (const Problem& problem : result.problems) {
    lines.push_back(std::to_string(std::get<2>(line_key(problem.location))) + ' ' + problem.id +
                    (problem.fails ? "!" : ""));
  }
  return lines;
}

std::vector<std::string> judged(const Trace& trace, const Trace* with_cuda = nullptr) {
  return outline(judge_for_mps(trace, with_cuda, kSmallTable));
}

TEST(Check, AFallbackTurnsAFailureIntoAWarning) {
  const std::vector<Json> ops = {op_at(9, "aten::linalg_qr"), op_at(9, "aten::linalg_qr"),
                                 op_at(2, "aten::linalg_qr", false), op_at(4, "aten::_linalg_svd", true, "linalg_svd"),
                                 op_at(5, "aten::_linalg_svd", true, "linalg_svdvals")};
  EXPECT_THAT(judged(trace_of(ops)), ElementsAre("4 missing-kernel", "5 missing-kernel!", "9 missing-kernel!"));
  EXPECT_TRUE(judge_for_mps(trace_of(ops, "1"), nullptr, kSmallTable).ready());
}

TEST(Check, BlamesAChoiceOfDeviceOnlyIfTheAnswerMovesWork) {
  const Trace cpu_only = trace_of({cuda_at(1, "asks", "if torch.cuda.is_available():"),
                                   cuda_at(3, "asks", "d = 'cuda' if torch.cuda.is_available() else 'cpu'"),
                                   op_at(7, "aten::shared", false)});
  const Trace moved = trace_of({cuda_at(5, "places"), cuda_at(6, "raises"), op_at(7, "aten::linalg_qr")});
  ASSERT_TRUE(may_choose_cuda_or_cpu(cpu_only));
  EXPECT_THAT(judged(cpu_only, &moved), ElementsAre("3 cuda-only-call", "7 missing-kernel!"));
  EXPECT_THAT(judged(cpu_only, &cpu_only), IsEmpty());

  Trace asserts = trace_of({cuda_at(2, "asks"), fact_at(2, {{"kind", "error"}})});
  asserts.exit = {.code = 1};
  EXPECT_THAT(judged(asserts, &moved), ElementsAre("2 cuda-only-call!", "7 missing-kernel!"));

  const Trace knows_mps = trace_of({cuda_at(1, "asks"), fact_at(8, {{"kind", "cpu"}}), op_at(7, "aten::shared")});
  EXPECT_THAT(judged(knows_mps, &moved), IsEmpty());
}

TEST(Check, ACrashFailsUnlessWeCutTheTrainingShort) {
  Trace trace = trace_of({op_at(7, "aten::shared")});
  trace.exit = {.signal = SIGSEGV};
  EXPECT_THAT(judged(trace), ElementsAre("0 script-error!"));
  trace.facts.push_back({{"kind", "cut"}});
  EXPECT_THAT(judged(trace), ElementsAre("0 script-error"));
  trace.facts.push_back(fact_at(9, {{"kind", "error"}}));
  EXPECT_THAT(judged(trace), ElementsAre("9 script-error"));

  Trace idle = trace_of({});
  idle.exit = {.signal = SIGKILL};
  idle.timed_out = true;
  EXPECT_THROW(judged(idle), Error);
}

TEST(Check, AScriptThatEndedEarlyIsNeverReady) {
  Trace broken = trace_of({op_at(7, "aten::shared"), {{"kind", "cut"}}});
  broken.exit = {.code = 1};
  Trace late = trace_of({op_at(7, "aten::shared")});
  late.timed_out = true;
  Trace refused = trace_of({op_at(7, "aten::shared"), {{"kind", "step"}, {"evidence", "backward"}}});
  refused.obstacle = "a write was refused";
  for (const Trace& trace : {broken, late, refused}) {
    const CheckResult result = judge_for_mps(trace, nullptr, kSmallTable);
    EXPECT_FALSE(result.has_failure());
    EXPECT_EQ(check_json(result).at("ready"), false);
    EXPECT_THAT(check_screen(result, {}), HasSubstr("Not checked to the end"));
  }
}

TEST(Check, AttentionDropoutIsJudgedByTheRelease) {
  const auto fails_in = [](int minor) -> std::optional<bool> {
    const auto problem = judge_habit({{"habit", "attention_dropout"}}, {2, minor});
    return problem ? std::optional(problem->fails) : std::nullopt;
  };
  EXPECT_EQ(fails_in(11), std::nullopt);
  EXPECT_EQ(fails_in(12), false);
  EXPECT_EQ(fails_in(13), true);
  EXPECT_EQ(fails_in(15), true);
  EXPECT_EQ(fails_in(16), false);
}

TEST(Check, WorkersOnlyWarnIfTheScriptTestsItsPlatform) {
  Json fact = fact_at(3, {{"kind", "workers"}, {"fault", "local"}, {"culprit", "a {lambda}"}});
  EXPECT_THAT(judged(trace_of({fact})), ElementsAre("3 missing-in-workers!"));
  fact["asks_platform"] = true;
  EXPECT_THAT(judged(trace_of({fact})), ElementsAre("3 missing-in-workers"));
}

TEST(Check, WarnsOfShapesThatKeepChanging) {
  const auto warns = [](const std::vector<int>& lengths, int last_batch = 8) {
    std::vector<Json> calls;
    calls.reserve(lengths.size());
    for (const int length : lengths) calls.push_back({{"kind", "shape"}, {"shape", {8, length}}});
    calls.back()["shape"][0] = last_batch;
    return judge_shapes(trace_of(calls), static_cast<int>(lengths.size()), {2, 16}).has_value();
  };
  EXPECT_TRUE(warns({31, 17, 90, 44}));
  EXPECT_TRUE(warns({1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}));
  EXPECT_FALSE(warns({31, 17}));
  EXPECT_FALSE(warns({31, 17, 90, 44, 17, 90}));
  EXPECT_FALSE(warns({64, 192, 128, 320}, 3));
  EXPECT_FALSE(warns({50, 50, 50, 50}, 3));
}

TEST(Check, AHighWatermarkNeedsALowOneBeneathIt) {
  const auto with = [](const Json& high, const Json& low) {
    return judged(trace_of({fact_at(2, {{"kind", "watermarks"}, {"high", high}, {"low", low}})}));
  };
  EXPECT_THAT(with("0.7", nullptr), ElementsAre("2 bad-watermark!"));
  EXPECT_THAT(with("0.7", "0.5"), IsEmpty());
  EXPECT_THAT(with("0.0", nullptr), IsEmpty());
  EXPECT_THAT(with(nullptr, nullptr), IsEmpty());
}

TEST(Check, ShowsSourceAsText) {
  const auto result = judge_for_mps(trace_of({cuda_at(3, "places", "x.cuda() # \x1b[2J")}), nullptr, kSmallTable);
  EXPECT_THAT(check_screen(result, {}), HasSubstr("train.py:3  x.cuda() # \\x1b[2J\n  FAIL  "));
}

Json layer_fact(const char* layer, const char* what, double reference, double error) {
  return {{"kind", "layer"},
          {"model", "Net"},
          {"layer", layer},
          {"what", what},
          {"dtype", "float32"},
          {"reference_rms", reference},
          {"reference_max", reference},
          {"error_rms", error},
          {"error_max", error}};
}

TEST(AgainstCpu, PassesRoundingAndNamesTheFirstWrongLayer) {
  Trace trace = trace_of({{{"kind", "device"}, {"type", "mps"}},
                          layer_fact("conv", "output", 1, 1e-6),
                          layer_fact("conv", "gradient of weight", 50, 1e-4),
                          layer_fact("conv", "gradient of bias", 1e-5, 1e-5)});
  EXPECT_TRUE(judge_layers(trace).ready());
  trace.facts.push_back(layer_fact("norm", "output", 1, 0.002));
  trace.facts.push_back(layer_fact("conv", "gradient", 1, 0.5));
  EXPECT_THAT(check_screen(judge_layers(trace), {}), HasSubstr("The first that disagrees is norm."));
}

}  // namespace
}  // namespace torchpulse::check
