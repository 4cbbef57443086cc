"""The explorable page: writing it, its size, and the time from a keystroke to the repaint."""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright
from timing import build_command, time_interleaved

EXAMPLES = Path(__file__).parents[1] / "examples"
FRAME_SECONDS = 1 / 60
MAX_BYTES = 500_000
FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
WORKED_EXAMPLE = ["3-4-2", "--seed=0", "--input=1,-2,3", "--target=1,0"]

#: Each page's arguments, and the section that is in view during the edits.
PAGES = {
    "3-4-2": (WORKED_EXAMPLE, "worked"),
    "3-4-2 `--backward`": ([*WORKED_EXAMPLE, "--backward"], "training"),
    "trained XOR, with its boundary": ([EXAMPLES / "xor-trained.toml"], "boundary"),
}

EDIT_COUNT = 60

#: One edit in each frame, as when an arrow key is held down.
TYPING_SCRIPT = """async (count) => {
    const box = document.querySelector('input[data-e="w1:1,1"]');
    const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    for (let n = 1; n <= count; n += 1) {
        box.value = ((n % 2 ? n : -n) / 50).toFixed(2);
        box.dispatchEvent(new Event("input", { bubbles: true }));
        await frame();
    }
}"""


def measure_redraw(page):
    """The main thread's processor time for an edit: script, style, layout and paint."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def get_task_duration():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    before = get_task_duration()
    page.evaluate(TYPING_SCRIPT, EDIT_COUNT)
    return (get_task_duration() - before) / EDIT_COUNT


def run_benchmarks():
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS.split()
        )
        path = Path(directory) / "page.html"
        for name, (arguments, section) in PAGES.items():
            command = ["-m", "chalknet", "notes", *arguments, "-o", path]
            plain, explorable = time_interleaved(
                build_command(*command, "--plain"), build_command(*command), rounds=1
            )
            yield f"cold page, {name}", "the same, `--plain`", explorable, plain, None
            size = path.stat().st_size
            missed = " (missed)" if size >= MAX_BYTES else ""
            print(f"{name}: {size / 1000:.0f} kB of {MAX_BYTES // 1000}{missed}", file=sys.stderr)
            page = browser.new_page(viewport={"width": 1400, "height": 900})
            page.goto(path.as_uri())
            page.wait_for_selector("body.explorable")
            for _ in range(2):  # Formulas take their true heights only once they are near.
                page.evaluate(f"document.getElementById('{section}').scrollIntoView()")
                page.wait_for_timeout(300)
            yield (
                f"an edit's redraw, {name}",
                "a frame at 60 Hz",
                measure_redraw(page),
                FRAME_SECONDS,
                1,
            )
            page.close()
