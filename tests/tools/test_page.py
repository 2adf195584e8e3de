"""The profile's page, in headless Chromium. SCREENSHOTS names a folder for pictures of it."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from support.project import define
from support.reports import HOSTILE, hostile_profile

import warmjit
from warmjit._tools.profile.recording import SideRecording, decode
from warmjit._tools.profile.summary import ProfileSummary

_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1400,1300"""
FIR = """
    @gpu.jit(specialize=["n"])
    def fir(out, x, n):
        i = gpu.grid(1)
        for j in range(n):
            out[i] += x[i + j]  # The sum.
    """


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        stop = pytest.fail if os.environ.get("NEEDS_BROWSER") else pytest.skip
        stop("needs chromium and chromedriver on the path")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium refuses root otherwise.
    for flag in [*_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND", *sandbox]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


class BrowserPage:
    """A profile's page, opened from a file in the browser."""

    def __init__(self, browser, path):
        self.browser, self.path = browser, path

    def open(self, text):
        self.path.write_text(text)
        self.browser.get(self.path.as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.browser.execute_script(script, selector)

    def sort_by(self, name):
        next(each for each in self.all("#rows th button") if each.text == name).click()

    def colours(self, side):
        """Return how many colours the first lane of a side's timeline has."""
        script = """const c = document.getElementById(arguments[0]);
            return new Set(new Uint32Array(c.getContext('2d').getImageData(0, 9, c.width, 1)
                .data.buffer).filter(Boolean)).size"""
        return self.browser.execute_script(script, side)

    def pixels(self, side):
        script = "return document.getElementById(arguments[0]).toDataURL()"
        return self.browser.execute_script(script, side)

    def picture(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            self.browser.execute_script("scrollTo(0, 0)")
            self.browser.save_screenshot(f"{folder}/{name}.png")


@pytest.fixture
def page(browser, tmp_path):
    """A page for the test to open, which must leave the browser's console empty.

    A request for another file would show there too, since the page's policy refuses it.
    """
    yield BrowserPage(browser, tmp_path / "page.html")
    assert browser.get_log("browser") == []


@pytest.fixture
def three_entries():
    """A profile in which three kernels were each compiled and then hit."""
    with warmjit.profile() as profile:
        for _ in range(2):
            fir = define(FIR).fir
            for n in (2, 10, 3):
                fir.entry(np.ones(4), np.ones(4), n, arch="sm_90")
    return profile


def test_rows_sort_and_open_to_their_code(page, three_entries):
    page.open(three_entries.as_html())
    constants = ".row td:nth-child(4)"
    times = [float(text.replace(",", "")) for text in page.texts(".row td:nth-child(6)")]
    assert len(times) == 3 and times == sorted(times, reverse=True)
    page.sort_by("constants")
    assert page.texts(constants) == ["n=2", "n=3", "n=10"]
    page.sort_by("constants")
    assert page.texts(constants) == ["n=10", "n=3", "n=2"]
    assert page.colours("cold") >= 3 and page.colours("warm") >= 1

    page.all(".row")[2].click()
    original, specialized, cuda, ptx = page.all("pre")
    assert "# The sum." in original.text and "x[i + 1]" in specialized.text
    assert "__global__" in cuda.text and ".target sm_90" in ptx.text
    assert original.rect["y"] == specialized.rect["y"] < cuda.rect["y"] == ptx.rect["y"]
    assert original.rect["x"] + original.rect["width"] < specialized.rect["x"]
    page.picture("three")
    page.all(".row")[2].send_keys("\n")
    assert page.all("pre") == []

    (cold,) = page.all("#cold")
    for x in range(0, -300, -10):  # The middle of the timeline may lie between two bars.
        ActionChains(page.browser).move_to_element_with_offset(cold, x, -9).perform()
        if page.texts("#pointed")[0]:
            break
    ActionChains(page.browser).click().perform()
    assert "fir(array" in page.texts("#pointed")[0] and len(page.all("pre")) == 4


def test_a_drag_zooms_a_timeline_and_a_double_click_undoes_it(page, three_entries):
    page.open(three_entries.as_html())
    (cold,) = page.all("#cold")
    whole = page.pixels("cold")
    ActionChains(page.browser).drag_and_drop_by_offset(cold, 100, 0).perform()
    assert page.pixels("cold") != whole and page.all("pre") == []
    # On the axis, so that the clicks open no row.
    ActionChains(page.browser).move_to_element_with_offset(cold, 0, 15).double_click().perform()
    assert page.pixels("cold") == whole


def copy_of(event, number, start):
    """Return an event for another specialization, in one of three processes, at a new time."""
    shift = start - event.spans[0].start
    spans = tuple(s._replace(start=s.start + shift, end=s.end + shift) for s in event.spans)
    constants = {"n": str(number)}
    return replace(event, key=str(number), constants=constants, process=number % 3, spans=spans)


@pytest.mark.long
def test_thousands_of_rows_are_drawn_on_request(page, three_entries):
    events = decode(three_entries._events)
    recordings = {}
    for side, kind in [("cold", "compile"), ("warm", "hit")]:
        model = [event for event in events if event.kind == kind][-1]
        interval = model.seconds * 1.2
        copies = [copy_of(model, n, n // 3 * interval) for n in range(3000)]
        recordings[side] = SideRecording(0, 1000 * interval, copies)
    page.open(warmjit.Profile(ProfileSummary("many.py", recordings, is_rerun=True)).as_html())
    assert page.texts("#count") == ["3,000 of 3,000"] and len(page.texts(".row")) == 250
    assert "took 3,000 values" in page.texts("#findings li")[0]
    page.picture("three-thousand")
    page.sort_by("constants")
    page.sort_by("constants")
    assert page.texts(".row td:nth-child(4)")[:2] == ["n=2999", "n=2998"]
    page.all("#more")[0].click()
    assert len(page.texts(".row")) == 3000
    page.all("#filter")[0].send_keys("n=1234")
    assert page.texts("#count") == ["1 of 3,000"]
    page.all(".row")[0].click()
    assert len(page.all("pre")) == 4


def test_markup_stays_text_also_in_a_notebook(page):
    page.open(hostile_profile()._repr_html_())
    page.browser.switch_to.frame(page.all("iframe")[0])
    for row in page.all(".row"):
        row.send_keys("\n")
    for selector in (".row td:first-child", "pre.original"):
        shown = " ".join(page.texts(selector))
        assert all(text in shown for text in HOSTILE)
    assert page.all("img") == [] and len(page.all("script")) == 2


def test_an_empty_profile_says_so(page):
    page.open(warmjit.profile().as_html())
    assert page.all("body")[0].text.endswith("The block looked nothing up.")


def test_the_candidates_of_a_tuning_are_plotted_as_text(page):
    scale = define(
        """
        @jit(tune={"way": ["slow", "<b>fast</b>", "wrong"]})
        def scale(x, way):
            total = 1.0
            for i in range(200000 if way == "slow" else 0):
                total = math.sqrt(total + i)
            return x + (way == "wrong") if total > 0 else 0.0
        """
    ).scale
    with warmjit.profile() as profile, pytest.warns(warmjit.WarmjitWarning, match="rejected"):
        scale(1.0)
    assert "way='<b>fast</b>' wins (3 candidates, 1 rejected; tuned in" in str(profile)
    page.open(profile.as_html())
    assert page.texts(".trials .winner td:first-child") == ["way='<b>fast</b>'"]
    assert "results differ" in page.texts(".trials .alert")[0] and not page.all(".trials b")
    slow, fast = (bar.size["width"] for bar in page.all(".trials .bar"))
    assert slow > fast
    page.picture("tuning")
