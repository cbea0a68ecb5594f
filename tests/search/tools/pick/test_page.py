"""The vote's page, in Chromium."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

import search
from search.store.files import Store
from search.store.results import Results
from tests.support.browser import ANOTHER_SITE, CHROMIUM, chromium
from trainable.formats.files import cache_home

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the path")]
DOUBLE_TAP = "async picture => { picture.click(); await new Promise(go => setTimeout(go, 300)); picture.click() }"


def votes_in(folder):
    return Results.open(Store(folder)).votes.cast


def after(page, votes):
    page.locator("body:not(.busy) #count", has_text=f"{votes} vote").wait_for(timeout=120_000)


def test_a_person_votes_by_key_and_by_touch_across_a_restart_and_overrules_the_judge(ranking, serving, cli):
    def side_to_choose(server):
        pair = server.voting.ballot.next_pair
        return "left" if pair.left.trial < pair.right.trial else "right"

    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 720}, has_touch=True)
        with serving(ranking) as server:
            page.goto(server.link)
            after(page, 0)
            left, right = (page.locator(side).bounding_box() for side in ("#left", "#right"))
            assert left["width"] > 500 and left["y"] == right["y"] and page.locator("#photos img").count() == 6
            assert page.inner_text("#prompt") == "a <i>toy" and "dog-" not in page.content()
            first = page.get_attribute("#left", "src")
            page.keyboard.press("ArrowDown")
            after(page, 1)
            page.keyboard.press("u")
            after(page, 0)
            assert page.get_attribute("#left", "src") == first and votes_in(ranking) == []
            page.keyboard.press({"left": "ArrowLeft", "right": "ArrowRight"}[side_to_choose(server)])
            after(page, 1)
        page.keyboard.press("ArrowLeft")
        page.get_by_text("Start it again").wait_for()

        with serving(ranking, server.server_port) as server:
            page.set_viewport_size({"width": 390, "height": 780})
            page.keyboard.press("ArrowDown")  # the first key counts, with no reload
            after(page, 2)
            page.keyboard.press("u")
            after(page, 1)
            page.locator(f"#{side_to_choose(server)}").evaluate(DOUBLE_TAP)
            after(page, votes := 2)
            assert len(votes_in(ranking)) == 2
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            while server.voting.ballot.next_pair:
                page.tap(f"#{side_to_choose(server)}")
                after(page, votes := votes + 1)
            assert page.inner_text("#title") == "dog-20.safetensors wins your vote, over the judge's choice."
            assert f"the judge agreed in 0 of {votes} pairs" in page.inner_text("#notes")
            assert page.locator("#outcome li").first.bounding_box()["width"] > 350
            results = search.load("sweep")
            assert "wins by your vote" in results.verdict and results.winner.weights.parent.name == "best"
            assert "dog-20" in (ranking / "best" / "source.txt").read_text()

            page.tap("#undo")
            after(page, votes - 1)
            assert search.load("sweep").winner.trial == 3 and "dog-60" in (ranking / "best" / "source.txt").read_text()

            page.tap(f"#{side_to_choose(server)}")
            after(page, votes)
            cli("pick", "sweep", "--trial", 2)
            page.reload()
            after(page, votes)
            assert "you have made dog-40.safetensors the winner" in page.inner_text("#notes")
            cli("pick", "sweep", "--clear")
            page.reload()
            after(page, 0)
            assert page.inner_text("#title") == "Which picture is better?"


def test_another_user_of_the_machine_gets_nothing_without_the_link(ranking, serving, tmp_path, monkeypatch):
    with serving(ranking) as server:
        for path in ("/", "//", "/state", "/guess/"):
            with pytest.raises(HTTPError, match="403") as refusal:
                urlopen(f"http://127.0.0.1:{server.server_port}{path}")
            assert server.secret.encode() not in refusal.value.read()
        assert urlopen(server.link).status == 200
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user's"))
    with serving(ranking) as theirs:
        assert theirs.secret != server.secret
    assert os.name == "nt" or (cache_home() / "diffsweep-access-key").stat().st_mode & 0o077 == 0


TRY_EVERYTHING = """async ({home, picture, vote}) => {
    const succeeds = (attempt) => attempt.then(() => true, () => false);
    const image = Object.assign(new Image(), {src: picture});
    await fetch(vote, {method: "POST", mode: "no-cors"}).catch(() => {});
    const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), {src: home}));
    await new Promise((resolve) => frame.onload = resolve);
    return [await succeeds(fetch(home)), await succeeds(image.decode())];
}"""


def test_another_site_can_neither_vote_nor_see_a_picture(ranking, serving, tmp_path):
    (tmp_path / "site").mkdir()
    other = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=other.serve_forever, daemon=True).start()
    with other, serving(ranking) as server, chromium() as browser:
        page, home, state = browser.new_page(), f"http://127.0.0.1:{server.server_port}", server.voting.state()
        # It is even given the turn, and a picture's whole address.
        known = {"home": server.link, "vote": f"{home}/guess/vote/{state['turn']}/left"}
        known["picture"] = f"{home}/{server.secret}/pictures/{state['pair']['left']}"
        for host in (ANOTHER_SITE, "127.0.0.1"):
            page.goto(f"http://{host}:{other.server_port}/")
            assert page.evaluate(TRY_EVERYTHING, known) == [False, False]
            assert "Which picture" not in page.frames[1].content()
        rebound = page.goto(f"http://{ANOTHER_SITE}:{server.server_port}/{server.secret}/")
        assert rebound.status == 403 and server.secret not in rebound.text()
        assert page.goto(known["picture"]).status == 200 and votes_in(ranking) == []
        other.shutdown()
