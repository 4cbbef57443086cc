import subprocess

import pytest
from support.browser import BrowserTab, create_page, launch_chromium
from support.external_tools import require_executable

from chalknet import Network
from chalknet.export import notes
from chalknet.export.page import page_builder


@pytest.fixture(scope="session")
def recalculate(tmp_path_factory):
    """Return a function from openpyxl workbooks, by key, to the paths of LibreOffice's copies.

    openpyxl drops the cached results when it saves, so LibreOffice must evaluate every formula.
    """
    profile = f"-env:UserInstallation={tmp_path_factory.mktemp('profile').as_uri()}"
    command = [require_executable("soffice"), profile, "--headless", "--convert-to", "xlsx"]

    def recalculate_workbooks(workbooks):
        directory = tmp_path_factory.mktemp("workbooks")
        names = {key: f"{index}.xlsx" for index, key in enumerate(workbooks)}
        for key, workbook in workbooks.items():
            workbook.save(directory / names[key])
        arguments = ["--outdir", "converted", *names.values()]
        subprocess.run([*command, *arguments], cwd=directory, check=True, capture_output=True)
        return {key: directory / "converted" / name for key, name in names.items()}

    return recalculate_workbooks


@pytest.fixture
def skip_check(monkeypatch):
    """For tests of rendering alone. The check has its own tests, and is slower than rendering."""
    monkeypatch.setattr(notes, "verify_lesson", lambda lesson: None)


# Not per session: Playwright's event loop would block that of the notebook test.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def shared_page(browser):
    """A new context starts a window and a renderer, which takes longer than loading a file."""
    return create_page(browser)


@pytest.fixture
def open_page(browser, tmp_path, monkeypatch, request):
    """Return a function that opens a path, or a network's page. Fail on any log or request.

    The preset notations are omitted, because they take most of a page's rendering time.
    """
    monkeypatch.setattr(page_builder, "NOTATION_PRESETS", {})
    tabs, own_pages = [], []

    def open_tab(source, context_settings=None, **options):
        path = source
        if isinstance(source, Network):
            path = tmp_path / f"page{len(tabs)}.html"
            source.write(path, **options)
        settings = context_settings or {}
        if settings or tabs:
            page = create_page(browser, **settings)
            own_pages.append(page)
        else:
            page = request.getfixturevalue("shared_page")
        tabs.append(BrowserTab(page, path, settings.get("java_script_enabled", True)))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        if tab.page in own_pages:
            tab.page.close()
        else:
            tab.reset_page()
    assert [message for tab in tabs for message in tab.errors + tab.requests] == []
