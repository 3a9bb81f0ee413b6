import shutil

import pytest

from capgym.bench import bench
from capgym.expert import Expert
from capgym.runs import load_results, run, write_report
from tests.support import SMALL, Scripted, cli, invented_run

DURATION = "video => video.duration || new Promise(done => video.onloadedmetadata = () => done(video.duration))"
ATTACK = "</pre><script>document.title = 'owned'</script><img src=x onerror=\"document.title = 'owned'\">"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the extra test-extras (playwright)")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.mark.slow
def test_the_report_opens_from_disk_with_its_pictures_and_video(browser, make, tmp_path):
    env, out = make("capbench/lift", images=True, image_size=256), tmp_path / "mes résultats #1"
    run(env, Expert(env), 0, out)
    page, requested = browser.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((out / "report.html").as_uri())

    assert page.locator("#results td").all_inner_texts()[:3] == ["capbench/lift", "1 / 1", "100%"]
    assert "Its score is not a model's" in page.inner_text("body")
    assert "ports from CaP-Bench" in page.inner_text("body")
    assert "close_gripper()" in page.locator("pre.code").first.inner_text()
    assert (
        page.locator("img").first.evaluate(
            "image => (image.loading = 'eager', image.decode().then(() => image.naturalWidth))"
        )
        == 256
    )
    assert page.locator("video").evaluate(DURATION) > 2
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
    assert "could read the simulator" in page and "ran unconfined" in page


@pytest.mark.slow
def test_ten_thousand_episodes_can_be_filtered_sorted_and_opened(browser, tmp_path):
    write_report(load_results(invented_run(tmp_path, {"a/plain": "+++-" * 1250, ATTACK: "+-!+" * 1250})))
    page, complaints = browser.new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto((tmp_path / "report.html").as_uri())
    count, rows = page.locator("#count"), page.locator("#episodes tbody tr")
    assert count.inner_text() == "1 to 50 of 10000" and page.locator("*").count() < 2000
    assert (tmp_path / "report.html").stat().st_size < 1 << 20

    page.select_option("[name=outcome]", "failure")
    assert count.inner_text() == "1 to 50 of 2500"
    page.select_option("[name=task]", label=ATTACK)
    page.click("#later")
    assert count.inner_text() == "51 to 100 of 1250" and rows.first.locator("td").first.inner_text() == ATTACK
    page.dblclick("#episodes th:has-text('Seed')")
    rows.first.click()
    episode = page.frame_locator("iframe")
    assert episode.locator("h2").inner_text() == f"{ATTACK}, seed 4997: failure"
    assert "the failure began here" in episode.locator("#turn-1").inner_text()
    page.click("#after")
    episode.locator("h2:has-text('seed 4993')").wait_for()
    page.click("#close")
    page.fill("[name=text]", "13")
    assert count.inner_text() == "1 to 1 of 1" and page.title() != "owned" and not complaints


@pytest.mark.slow
def test_any_episode_gets_its_video_on_request(browser, tmp_path):
    bench("capbench/wipe", range(2), tmp_path, agent=Scripted("move_by([0, 0, -0.1])"), **SMALL)
    assert "no episode of capbench/wipe with seed 2" in cli("report", tmp_path, "--video", "1-2").stderr
    assert cli("report", tmp_path, "--video", "CapBench/wipe:1").returncode == 0
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    page.check("[name=video]")
    page.click("#episodes tbody tr")
    episode = page.frame_locator("iframe")
    assert "seed 1" in episode.locator("h2").inner_text() and episode.locator("video").evaluate(DURATION) > 1


@pytest.mark.slow
def test_a_task_whose_instruction_names_another_object_says_so_beside_its_score(tmp_path):
    odd, plain = "libero-pro-10-object/5", "libero-pro-10-object/4"
    said = cli("report", invented_run(tmp_path, {odd: "+-", plain: "+-"})).stdout
    for text in (said, *((tmp_path / name).read_text() for name in ("report.html", "summary.json", "summary.csv"))):
        assert text.count("the goal is about") == 1
    assert f"{odd} *" in said and f"{plain} *" not in said
