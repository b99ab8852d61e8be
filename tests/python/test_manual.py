"""The manual's first page works as it is written, and its links lead somewhere."""

import re
import shlex

from conftest import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def test_getting_started(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    page = (ROOT / "docs/getting-started.md").read_text()
    script, printed = project.folder / "train.py", ""
    for kind, text in BLOCK.findall(page):
        if kind == "python":
            script.write_text(text)
        elif kind == "diff":
            old, new = ("".join(re.findall(f"^{re.escape(sign)}(.*\n)", text, re.MULTILINE)) for sign in "-+")
            assert old in script.read_text()
            script.write_text(script.read_text().replace(old, new))
        elif kind == "sh":
            for program, *words in map(shlex.split, text.splitlines()):
                assert program == "torchpulse"
                result = project.torchpulse(*words)
                printed += result.stdout + result.stderr
    place = re.search(r"checkpoint-stall \(warning\) · (train\.py:\d+)", page)[1]
    assert re.search(rf"checkpoint-stall \(\w+\) · {place} ", printed)
    assert "Findings gone in B: checkpoint-stall" in printed
    assert (project.folder / "after.html").exists()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
            file, _, anchor = target.partition("#")
            path = page.parent / file if file else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {target}")
    assert broken == []


def test_every_finding_has_its_section():
    ids = set(re.findall(r'(?:NamedRule\{|add_named\()"([\w-]+)"', (ROOT / "src/analysis/diagnose.cpp").read_text()))
    assert "slow-line" in ids and ids <= anchors(ROOT / "docs/findings.md")
