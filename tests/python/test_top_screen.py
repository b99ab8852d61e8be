import json
import os
import re
import signal
import subprocess

import pyte
import pytest
from conftest import BUILD, EXECUTABLE
from live_run import STEPS, eventually, isolate, live_run
from pseudo_terminal import PseudoTerminal

ENTER, LEAVE = b"\x1b[?1049h", b"\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l"
FAKE_NVML = BUILD / "tests/cpp/fake_nvml"


@pytest.fixture
def project(project):
    project.env.pop("NO_COLOR", None)
    return isolate(project)


def screen(terminal):
    emulator = pyte.Screen(terminal.columns, terminal.rows)
    pyte.ByteStream(emulator).feed(terminal.output)
    return "\n".join(emulator.display)


def open_top(project, *words, **env):
    terminal = PseudoTerminal([EXECUTABLE, "top", *words], {**project.env, **env})
    terminal.read_until(lambda: b"Host" in terminal.output)
    return terminal


def assert_restored(terminal):
    terminal.read_until(lambda: terminal.output.endswith(LEAVE))
    assert terminal.modes() == terminal.first_modes


def test_a_pipe_gets_one_plain_table(project):
    text = project.torchpulse("top").stdout
    assert re.search(r"Memory +[\d.]+ [MGT]iB of", text)
    assert "No run is being recorded" in text
    assert "\x1b" not in text


def test_json_is_a_line_for_each_reading_and_ends_with_its_reader(project):
    with project.start("top", "--json", "--interval", "0.1", stdout=subprocess.PIPE) as top:
        first, second = (json.loads(top.stdout.readline()) for _ in range(2))
        top.stdout.close()
        top.wait(60)
    assert first["time_unix_s"] < second["time_unix_s"]
    assert 0 < first["host"]["memory_used_bytes"] < first["host"]["memory_total_bytes"]
    assert first["gpus"] or any(absent["reading"] == "gpu" for absent in first["absent"])


@pytest.mark.skipif(not FAKE_NVML.is_dir(), reason="the C++ tests' stand-in for NVML is not built")
def test_nvidia_gpus_are_found_and_a_hung_driver_does_not_keep_the_user(project):
    env = {"LD_LIBRARY_PATH": str(FAKE_NVML), "CUDA_VISIBLE_DEVICES": "1"}
    (gpu,) = project.json("top", "--once", "--json", env=env)["gpus"]
    assert (gpu["index"], gpu["busy"], gpu["memory_used_bytes"]) == (1, 0.07, 12 << 30)

    with open_top(project, FAKE_NVML_HANG="nvmlInit_v2", **env) as terminal:
        assert "still starting" in screen(terminal)
        terminal.type(b"q")
        assert terminal.process.wait(60) == 0


@pytest.mark.parametrize("ending", ["q", "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGABRT", "SIGSEGV"])
def test_the_terminal_is_restored(project, ending, monkeypatch):
    monkeypatch.chdir(project.folder)  # where a core file would go
    with open_top(project) as terminal:
        assert terminal.output.startswith(ENTER)
        assert terminal.modes() != terminal.first_modes
        if ending == "q":
            terminal.type(b"q")
        else:
            terminal.process.send_signal(signal.Signals[ending])
        assert terminal.process.wait(60) == (0 if ending in ("q", "SIGINT") else -signal.Signals[ending])
        assert_restored(terminal)


def test_suspending_gives_the_terminal_back_until_it_resumes(project):
    with open_top(project) as terminal:
        for _ in range(2):
            terminal.process.send_signal(signal.SIGTSTP)
            os.waitpid(terminal.process.pid, os.WUNTRACED)
            assert_restored(terminal)
            terminal.output = b""
            terminal.process.send_signal(signal.SIGCONT)
            terminal.read_until(lambda: b"Host" in terminal.output)
            assert terminal.output.startswith(ENTER)
            assert terminal.modes() != terminal.first_modes


def test_it_ends_with_its_terminal(project):
    with open_top(project) as terminal:
        terminal.hang_up()
        assert terminal.process.wait(60) == 0


def test_it_follows_the_size_of_the_window_at_once(project):
    with open_top(project, "--interval", "3600") as terminal:
        for columns, rows in [(120, 40), (50, 10)]:
            terminal.resize(columns, rows)
            terminal.read_until(lambda: screen(terminal).splitlines()[0].endswith("q quits"))
            assert "Memory" in screen(terminal)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color(project, no_color):
    with open_top(project, NO_COLOR=no_color) as terminal:
        assert bool(re.search(rb"\x1b\[\d+m", terminal.output)) != bool(no_color)


def test_replay_shows_each_interval_and_once_the_last(project):
    def sample(second, gpu_ns):
        client = {"id": 7, "IOUserClientCreator": "pid 669, python", "AppUsage": [{"accumulatedGPUTime": gpu_ns}]}
        return {"time_ns": second * 10**9, "accelerator": {"model": "Apple M4"}, "clients": [client]}

    samples = [sample(1, 10**8), sample(2, 2 * 10**8), sample(3, 7 * 10**8)]
    file = project.write("mac.json", json.dumps({"schema": 1, "platform": "apple", "samples": samples}))
    lines = [json.loads(line) for line in project.torchpulse("top", "--json", "--replay", file).stdout.splitlines()]
    assert [line["gpus"][0]["processes"][0]["busy"] for line in lines] == pytest.approx([0.1, 0.5])
    assert project.json("top", "--once", "--json", "--replay", file) == lines[-1]
    assert lines[-1]["gpus"][0]["power_w"] is None
    assert re.search(r"669 +python +50%", project.torchpulse("top", "--replay", file).stdout)
    with open_top(project, "--replay", file) as terminal:
        terminal.read_until(lambda: "python" in screen(terminal))
        assert "Apple M4" in screen(terminal)


@pytest.mark.parametrize("words", [["--replay", "missing.json"], ["--interval", "0"], ["extra"]])
def test_bad_usage_gets_one_line(project, words):
    result = project.torchpulse("top", *words, status=2)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1


def test_a_live_run_is_shown_until_it_has_ended(project):
    with open_top(project) as terminal:
        with live_run(project):
            # The last step lasts until the next begins, or the script ends.
            (run,) = eventually(
                lambda: [
                    run for run in project.json("top", "--once", "--json")["runs"] if (run["steps"] or 0) >= STEPS - 1
                ]
            )
            terminal.read_until(lambda: re.search(r"train.py on cpu +step \d+.*loss.*\n.* data \d+%", screen(terminal)))
        terminal.read_until(lambda: f"finished  step {STEPS}" in screen(terminal))
    assert (run["name"], run["status"]) == ("train.py", "running")
    assert run["step_ms"] >= 40
    assert max(run["phases"], key=run["phases"].get) == "data"
    assert run["loss"] >= 0
    assert "input-bound" in [finding["id"] for finding in run["findings"]]
    assert project.json("top", "--once", "--json")["runs"] == []
