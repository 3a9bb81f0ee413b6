import shutil

import pytest

from capgym.expert import Expert
from capgym.runs import run
from tests.support import Scripted

ATTACK = "</pre><script>document.title = 'owned'</script><img src=x onerror=\"document.title = 'owned'\">"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the extra test-extras (playwright)")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


def test_the_report_opens_from_disk_with_its_pictures_and_video(browser, make, tmp_path):
    env, out = make("capbench/lift", images=True, image_size=256), tmp_path / "mes résultats #1"
    run(env, Expert(env), 0, out)
    page, requested = browser.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((out / "report.html").as_uri())

    assert page.locator("#results td").all_inner_texts() == ["capbench/lift", "1", "1", "0"]
    assert "Its score is not a model's" in page.inner_text("body") and "ports of CaP-Bench" in page.inner_text("body")
    assert "close_gripper()" in page.locator("pre.code").first.inner_text()
    assert (
        page.locator("img").first.evaluate(
            "image => (image.loading = 'eager', image.decode().then(() => image.naturalWidth))"
        )
        == 256
    )
    duration = "video => video.duration || new Promise(done => video.onloadedmetadata = () => done(video.duration))"
    assert page.locator("video").evaluate(duration) > 2
    assert all(url.startswith(("file:", "data:")) for url in requested)


def test_markup_from_a_policy_is_shown_as_text(browser, env, tmp_path):
    run(
        env,
        Scripted(f"print({ATTACK!r})", f"raise type({ATTACK[:40]!r}, (Exception,), {{}})", f"look({ATTACK!r})"),
        0,
        tmp_path,
        video=False,
    )
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    assert page.title() != "owned" and page.locator("script, img").count() == 0
    assert page.locator("pre.output").first.inner_text().strip() == ATTACK


def test_the_report_escapes_markup_and_says_when_the_run_was_privileged_or_unconfined(make, tmp_path):
    run(make(privileged=True, unconfined=True), Scripted(f"print({ATTACK!r})"), 0, tmp_path, video=False)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "could read the simulator's true state" in page and "ran unconfined" in page
