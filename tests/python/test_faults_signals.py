"""However a signal is sent, the script gets it once, as it would without a recorder in front of it."""

import os
import shlex
import signal
import time
from pathlib import Path

import pytest
from controlling_terminal import ControllingTerminal
from recorded_job import OWN_STATUS, Job, children_of, eventually, linux_only, state_of

SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGTSTP", "SIGCONT"]
HANDLES_ALL = f"note_signals('SIGALRM', *{SIGNALS}); begin(); train_until('stop'); end()"


def received(job, recorder):
    """The script's signals since the last call. Two more go through the recorder first, behind any that it holds."""
    eventually(lambda: job.lines("signals"))
    for count in (1, 2):
        os.kill(recorder, signal.SIGALRM)
        eventually(lambda count=count: job.lines("signals").count("SIGALRM") == count)
    names = [name for name in job.lines("signals") if name != "SIGALRM"]
    (job.folder / "signals").unlink()
    return names


def on_terminal(job, words):
    return ControllingTerminal(["env", "-C", str(job.folder), *words], job.project.env)


def test_each_signal_arrives_once(project):
    with Job(project, HANDLES_ALL).running() as job:
        job.number("pid")
        for name in SIGNALS:
            # In this order, a signal to the group that left a trace would swallow the next.
            for send in (os.killpg, os.kill):
                send(job.recorder.pid, getattr(signal, name))
                assert received(job, job.recorder.pid) == [name], send
        assert job.finish()["missing"] == []
        job.assert_whole()


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_fatal_signal_is_the_exit_status(project, name, send):
    number = getattr(signal, name)
    with Job(project, "begin(); steps(50); tell('total', 50); wait_for('never')").running() as job:
        job.number("total")
        send(job.recorder.pid, number)
        report = job.finish(-number)
        assert (report["status"], report["signal"]) == ("killed", number)
        job.assert_whole()


def test_a_script_that_left_the_group_still_gets_its_signals(project):
    with Job(project, "os.setpgrp(); " + HANDLES_ALL).running() as job:
        job.number("pid")
        os.killpg(job.recorder.pid, signal.SIGINT)
        assert received(job, job.recorder.pid) == ["SIGINT"]
        job.finish()


@linux_only
@pytest.mark.parametrize("file, word", [("comm", "torchpulse"), ("cmdline", "torchpulse run"), ("cmdline", "train.py")])
def test_a_signal_sent_by_name(project, file, word):
    """As pkill and pkill -f send it, but among this job's processes alone."""
    with Job(project, HANDLES_ALL).running() as job:
        job.number("pid")
        for pid in [job.recorder.pid, *children_of(job.recorder.pid)]:
            if word in Path(f"/proc/{pid}/{file}").read_text().replace("\0", " "):
                os.kill(pid, signal.SIGTERM)
        assert received(job, job.recorder.pid) == ["SIGTERM"]
        job.finish()


def test_under_nohup_a_hang_up_is_ignored(project):
    with Job(project).running(["nohup"]) as job:
        job.number("pid")
        os.killpg(job.recorder.pid, signal.SIGHUP)
        job.await_more_training()
        job.finish()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_suspending_stops_both_and_the_time_is_left_out(project, send):
    with Job(project).running() as job:
        job.await_stored()
        both = [job.recorder.pid, job.number("pid")]
        send(job.recorder.pid, signal.SIGTSTP)
        eventually(lambda: all(state_of(pid) == "T" for pid in both))
        time.sleep(1.5)
        send(job.recorder.pid, signal.SIGCONT)
        job.await_more_training()
        steps = job.finish()["steps"]
        times = [float(line.split()[0]) for line in job.lines("progress")]
        assert steps["mean_ms"] * steps["count"] / 1000 < times[-1] - times[0] - 1
        assert "was suspended" in job.missing()
        job.assert_whole()


def test_continuing_at_once_leaves_nothing_stopped(project):
    with Job(project).running() as job:
        job.number("pid")
        for pause in (0, 0.005, 0.015, 0.02, 0.025, 0.05):
            os.killpg(job.recorder.pid, signal.SIGTSTP)
            time.sleep(pause)
            os.killpg(job.recorder.pid, signal.SIGCONT)
            job.await_more_training()
        job.finish()


@linux_only
def test_the_keys_of_a_terminal_and_its_hang_up(project):
    job = Job(project, HANDLES_ALL)
    with on_terminal(job, job.words) as terminal:
        terminal.read_until(lambda: b"samples/s" in terminal.output)
        for key, name in [(b"\x03", "SIGINT"), (b"\x1c", "SIGQUIT"), (b"\x1a", "SIGTSTP")]:
            terminal.type(key)
            assert received(job, terminal.process.pid) == [name]
        terminal.hang_up()
        assert sorted(received(job, terminal.process.pid)) == ["SIGCONT", "SIGHUP"]
        job.tell("stop")
        assert terminal.process.wait(60) == OWN_STATUS
    job.assert_whole()


@linux_only
def test_neither_ctrl_z_without_a_shell_nor_ctrl_s_holds_up_the_recording(project):
    job = Job(project)
    with on_terminal(job, job.words) as terminal:
        terminal.read_until(lambda: b"samples/s" in terminal.output)
        terminal.type(b"\x1a\x13")
        for _ in range(3):
            job.await_stored(job.report()["steps"]["count"] + 1)


@linux_only
def test_ctrl_z_and_fg_in_a_shell(project):
    job = Job(project)
    with on_terminal(job, ["HISTFILE=/dev/null", "bash", "--norc", "-i"]) as terminal:
        terminal.type(shlex.join(job.words).encode() + b"\n")
        terminal.read_until(lambda: b"samples/s" in terminal.output)
        for _ in range(2):
            terminal.output = b""
            terminal.type(b"\x1a")
            terminal.read_until(lambda: b"Stopped" in terminal.output)
            assert b"\033[r" in terminal.output, "the shell gets its bottom row back"
            assert state_of(job.number("pid")) == "T"
            terminal.output = b""
            terminal.type(b"fg\n")
            terminal.read_until(lambda: b"samples/s" in terminal.output)
        job.tell("stop")
        terminal.type(b"echo status=$?\n")
        terminal.read_until(lambda: b"status=%d" % OWN_STATUS in terminal.output)
    job.assert_whole()


def test_the_sampler_takes_no_signal_that_the_script_waits_for(project):
    script = """
        import time
        from torchpulse import _probe
        assert connect()
        _probe.enable_sampler(10**10)
        steps(2)
        time.sleep(0.3)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.1)
        signal.sigwait([signal.SIGTERM])
        end()
    """
    with Job(project, script).running() as job:
        job.finish()
