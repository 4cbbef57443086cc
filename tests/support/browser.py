"""Headless Chromium, and a text extractor that shares no code with the page."""

import re
from contextlib import contextmanager
from functools import lru_cache
from html.parser import HTMLParser

from support.external_tools import require_executable

#: Even headless, each window renders its address bar's pop-ups, which takes a CPU second.
_UNUSED_FEATURES = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,PreloadTopChromeWebUI,"
    "SpareRendererForSitePerProcess"
)
#: Our --disable-features replaces Playwright's, which stops these from using the network.
_NETWORK_FEATURES = (
    "AimEnabled,AutofillServerCommunication,HttpsUpgrades,LensOverlay,MediaRouter,"
    "NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch,Translate"
)
CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update "
    f"--disable-features={_UNUSED_FEATURES},{_NETWORK_FEATURES},PaintHolding"
)
_VOID_TAGS = ("meta", "link", "input")


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=require_executable("chromium"), args=CHROMIUM_FLAGS.split()
        )
        yield browser
        browser.close()


def create_page(browser, **settings):
    """Return a page in a context of its own."""
    page = browser.new_page(**{"viewport": {"width": 1400, "height": 900}, **settings})
    page.set_default_timeout(15_000)
    return page


class BrowserTab:
    """A file, open in `page`, that records its console messages, errors and external requests."""

    def __init__(self, page, path, runs_scripts=True):
        self.page = page
        self.path = path
        self.errors = []
        self.requests = []
        self._listeners = {
            "console": lambda message: self.errors.append(message.text),
            "pageerror": lambda error: self.errors.append(error.stack),
            "request": lambda request: self._record_request(request.url),
        }
        for event, listener in self._listeners.items():
            page.on(event, listener)
        self.page.goto(path.as_uri())
        if self.page.locator("script, iframe").count() and runs_scripts:
            self.page.wait_for_selector("body.explorable, iframe", state="attached")

    def reset_page(self):
        """Unload the file and undo the emulated input and media, so that `page` can be reused."""
        self.page.goto("about:blank")
        self.page.mouse.move(0, 0)
        self.page.emulate_media(media="null", reduced_motion="no-preference")
        for event, listener in self._listeners.items():
            self.page.remove_listener(event, listener)

    def _record_request(self, url):
        if url != self.path.as_uri() and not url.startswith(("data:", "blob:")):
            self.requests.append(url)

    def find_input(self, key):
        return self.page.locator(f'#bench input[data-e="{key}"]')

    def enter_value(self, key, text):
        self.find_input(key).fill(text)
        self.find_input(key).press("Enter")

    def download_network(self, path):
        with self.page.expect_download() as download:
            self.page.click("#download")
        download.value.save_as(path)
        return path

    def get_entry_keys(self, selector):
        """Return the keys of the elements that match `selector` and are not hidden."""
        keys = self.page.eval_on_selector_all(
            selector, "all => all.filter(e => !e.closest('[hidden]')).map(e => e.dataset.e)"
        )
        return set(keys)

    def get_section_texts(self):
        self.page.wait_for_selector("#notes:not([aria-busy])")
        return extract_section_texts(self.page.inner_html("#notes"))


class _SectionTextParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.texts = {}
        self.section = None
        #: For each open element, whether its content is skipped.
        self.skip_stack = []

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "section":
            self.section = attributes["id"]
        if tag not in _VOID_TAGS:
            self.skip_stack.append(tag in ("button", "svg", "h2") or "hidden" in attributes)
        self.handle_data("frac" if tag == "mfrac" else "")

    def handle_endtag(self, tag):
        if tag == "mn":
            self.handle_data("|")
        elif tag == "section":
            self.section = None
        self.skip_stack.pop()

    def handle_data(self, data):
        data = re.sub(r"^([(\[]\d+)([)\]])$", r"\1|\2", data)  # [1] may be one token or three.
        if self.section not in (None, "stepper") and not any(self.skip_stack):
            self.texts[self.section] = self.texts.get(self.section, "") + data


@lru_cache(maxsize=2)
def extract_section_texts(html):
    """Return each section's text without figures or whitespace. A bar ends each number."""
    parser = _SectionTextParser()
    parser.feed(html)
    return {name: re.sub(r"\s", "", text) for name, text in parser.texts.items()}
