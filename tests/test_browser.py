"""report.html in Chromium."""

import shutil

import pytest

from factwright.report.charts import charts
from tests.running import run, server  # noqa: F401

SHEET = """prompt,answer
Lyon is in,Peru
<img src=x onerror=alert(1)> Nice is in,</td><script>alert(2)</script>
São Tomé is in,Chad
"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_the_report_works_offline_and_shows_markup_as_text(run, tmp_path, monkeypatch):
    from playwright.sync_api import sync_playwright

    monkeypatch.setattr("factwright.report.page.charts", charts)
    (tmp_path / "facts.csv").write_text(SHEET, "utf-8")
    run({"facts.source": str(tmp_path / "facts.csv")})
    address, events = (tmp_path / "run/report.html").as_uri(), []
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline).new_page()
        for event in ("dialog", "pageerror", "console", "request"):
            page.on(event, lambda seen: events.append(getattr(seen, "url", seen)))
        page.goto(address)
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
        rows = page.locator("#facts tr:visible")
        assert rows.count() == 3
        for typed, shown in (("sao TOME", "São Tomé is in"), ("onerror", "</td><script>alert(2)</script>")):
            page.fill("#search", typed)
            assert shown in rows.inner_text()
            assert page.inner_text("#shown") == "1 of 3"
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert events == [address]
