import json

import pytest
from conftest import FIXTURES

PLANTED = FIXTURES / "check" / "planted.py"
PLAIN_LOOP = """
import json, sys, time, torch
types = {"fp64": torch.float64, "fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
tflops = {}
for name, size in json.loads(sys.argv[1]).items():
    a, b = (torch.randn(size, size, device="cuda", dtype=types[name]) for _ in range(2))
    for repeats in (3, 12 if name in ("fp64", "fp32") else 150):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            a @ b
        torch.cuda.synchronize()
    tflops[name] = 2 * size**3 * repeats / (time.perf_counter() - start) / 1e12
print(json.dumps(tflops))
"""


def test_doctor_trains_on_the_gpu(project):
    result = project.json("doctor", "--json")
    print(*(check["detail"] for check in result["checks"]), sep="\n")
    assert result["device"]["type"] == "cuda" and "the CPU agrees" in result["checks"][-1]["detail"]


def test_bench_agrees_with_a_plain_loop(project):
    result = project.json("bench", "--quick", "--json", env={"OMP_NUM_THREADS": "8"})
    plain = json.loads(project.python("-c", PLAIN_LOOP, json.dumps(result["matmul_size"])).stdout)
    print({key: value for key, value in result.items() if key != "references"}, "plain loop:", plain)
    assert result["matmul_tflops"] == pytest.approx(plain, rel=0.1)
    assert result["crossover_size"] and result["models"][0]["train_speedup"] > 1


def test_against_cpu_finds_the_planted_layers(project):
    result = project.json("check", "--against-cpu", "--json", PLANTED, "wrong", status=1)
    print(result)
    assert [problem["op"] for problem in result["problems"]] == ["scale", "slope"]


def test_against_cpu_passes_a_deep_right_model(project):
    project.write(
        "train.py",
        """
        import torch
        from torchpulse._bench.models import Bert, resnet50
        resnet, bert = resnet50().cuda(), Bert()
        for weight in (bert.words.weight, bert.positions, bert.segments):
            torch.nn.init.normal_(weight)
        bert.cuda()
        with torch.autocast("cuda"):
            loss = resnet(torch.randn(4, 3, 96, 96).cuda()).sum() + bert(torch.randint(999, (2, 32)).cuda()).sum()
        loss.backward()
        """,
    )
    result = project.json("check", "--against-cpu", "--json", "train.py", status=None, env={"OMP_NUM_THREADS": "8"})
    print(result)
    assert result["problems"] == [] and result["layers"] > 200


def test_check_is_not_swayed_by_a_real_gpu(project):
    result = project.json("check", "--json", FIXTURES / "check" / "sound.py", status=None)
    print(result)
    assert result["problems"] == [] and result["notes"] == []
