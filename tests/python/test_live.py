"""`report --live` in a real browser, beside the other places that show progress."""

import contextlib
import http.client
import re
import subprocess
from urllib.parse import urlsplit

import pytest
from browser import CHROMIUM, OTHER_NAME, Browser
from conftest import FIXTURES
from live_run import eventually, isolate

# It stops after steps 40 and 70 until it reads a line.
SCRIPT = """
    import sys, time, torch, torchpulse

    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(torch.randn(100, 8), batch_size=4)
    step = 0
    for epoch in range(4):
        for batch in loader:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            torchpulse.log(number=step)
            time.sleep(0.02)
            step += 1
            if step in (40, 70):
                sys.stdin.readline()
"""


@contextlib.contextmanager
def served(project, *words):
    """Gives the address that it prints."""
    with isolate(project).start("report", "--live", *words, stderr=subprocess.PIPE) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}/", server.stderr.readline())[0]
        finally:
            server.terminate()
    assert server.returncode == 0


def get(address, path=None, host=None):
    parts = urlsplit(address)
    with contextlib.closing(http.client.HTTPConnection(parts.hostname, parts.port, timeout=120)) as connection:
        connection.request("GET", parts.path if path is None else path, headers={"Host": host} if host else {})
        response = connection.getresponse()
        return response.status, response.read().decode()


@pytest.fixture
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with contextlib.closing(Browser(tmp_path_factory.mktemp("profile"))) as browser:
        yield browser


def click(browser, selector):
    browser.drag(selector, 0.5, 0.5)


def go_on(run):
    run.stdin.write("\n")
    run.stdin.flush()


def test_the_page_follows_a_run(project, browser):
    def shows(selector, text):
        return eventually(lambda: any(text in found for found in browser.texts(selector)))

    project.write("train.py", SCRIPT)
    with served(project) as address:
        browser.open(address, width=360)
        assert browser.texts("h1") == ["No run yet"]
        with project.start("run", "train.py", stdin=subprocess.PIPE) as run:
            shows(".progress", "Step 40 of 100")
            assert re.search(r"\d+ (s|min) left", browser.texts(".progress")[0])
            assert browser.texts(".script td > code:first-child")[::2] == ["Linear", "AdamW", "Tensor"]
            assert project.report()["progress"]["time_left_s"] > 0
            assert project.json("top", "--once", "--json")["runs"][0]["progress"]["total_steps"] == 100

            click(browser, ".axes button:last-child")
            shows(".toolbar output", "step 0 to step 40")
            browser.drag(".chart > svg", 0.5, 0.7)
            browser.mouse("mouseMoved", ".chart > svg", 0.6)
            (position,) = browser.texts(".toolbar output")
            assert browser.texts(".chart:last-child output") == [re.match(r"step (\d+)", position)[1]]
            go_on(run)
            shows(".progress", "Step 70 of 100")
            assert browser.texts(".toolbar output") == [position], "the axis, the zoom and the cursor stay"
            assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
            go_on(run)
        assert run.returncode == 0
        shows("h1 .badge", "finished")
        assert browser.texts(".progress") == [] and len(browser.seen("Page.loadEventFired")) == 1
        assert all(request.startswith(address) for request in browser.requests())

        browser.open(browser.evaluate("document.querySelector('nav a').href"))
        assert browser.texts(".runs .badge") == ["finished"]
        browser.open(browser.evaluate("document.querySelector('.runs a').href"))
        assert "100 steps" in browser.texts(".hero li") and browser.complaints() == []

        # The browser takes this name for our own server's address, as it would after DNS rebinding.
        for refused in (address.replace("127.0.0.1", OTHER_NAME), address[:-33]):
            browser.open(refused)
            assert browser.texts("body") == ["Open the whole address that `torchpulse report --live` printed.\n"]
        browser.open(address)
    shows("#live", "Not connected")


def test_only_the_token_and_loopback_are_let_in(project):
    with served(project, FIXTURES / "gpu/images.db") as address, served(project) as other:
        path = urlsplit(address).path
        for host in (None, "localhost:8000"):
            status, page = get(address, host=host)
            assert status == 200 and "in loader:" in page
        refusals = [get(address, wrong) for wrong in ("/", "/runs", "/metrics", urlsplit(other).path)]
        refusals += [get(address, host=host) for host in ("example.test", "localhost.example.test")]
        assert {status for status, _ in refusals} == {403}
        assert not any(path[1:-1] in text or "loader" in text for _, text in refusals)


def test_bad_usage_gets_one_line(project):
    with served(project) as address:
        taken = ["--live", "--port", urlsplit(address).port]
        for words, cause in (
            (taken, "another port with --port"),
            (["--live", "--json"], "leave --json"),
            (["--port", "8000"], "port of --live"),
            (["--live", "nothing"], "no such run"),
        ):
            (line,) = project.torchpulse("report", *words, status=2).stderr.splitlines()
            assert cause in line
