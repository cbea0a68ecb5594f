"""report.html and trials.csv."""

import base64
import io
import os
import random
import re
from html import unescape
from html.parser import HTMLParser
from pathlib import Path

from PIL import Image

from search.output.report.charts import outcome
from search.output.report.page import write_report
from search.verdict.decision import decide
from tests.support import tiny
from tests.support.records import FINAL, in_the_final, record, results
from tests.support.shell import pasted
from tests.support.sweeps import rows, sweep_here


def page(folder, records, running=False, **manifest):
    sweep = results(folder, records, **manifest)
    return write_report(sweep, decide(sweep), running).read_text(encoding="utf-8")


def test_one_trial(tmp_path):
    html = page(tmp_path, [record(0, [0.9, 0.8])], space=None)
    assert "Its score is 0.8000" in html and "None was stopped early" in html
    assert "No key was searched" in html and "Where training is stable" not in html


def test_all_diverged(tmp_path):
    html = page(tmp_path, [record(n, [], "diverged", learning_rate=0.1 * (n + 1)) for n in range(3)])
    assert "No trial gave a usable result." in html and "3 diverged." in html and html.count("<br>It blew up.") == 3
    assert "winner" not in html.split("</style>")[1] and "108 by catching divergence" in html


def test_a_running_sweep(tmp_path):
    html = page(
        tmp_path,
        [record(0, [0.9] * 4), record(1, [0.7] * 4), record(2, [0.5], "running"), record(3, [], "running")],
        True,
        planned_trials=9,
    )
    assert "· running ·" in html and "Trial 1 leads" in html


def many(count):
    """Only the rate matters."""
    chance = random.Random(0)
    for trial in range(count):
        exponent, status = chance.uniform(1, 5), chance.choice(["completed", "pruned", "pruned"])
        recipe = {
            "learning_rate": 10**-exponent,
            "batch_size": chance.choice([1, 2, 4]),
            "lora_rank": chance.choice([4, 16]),
        }
        scores = [0.5 + exponent / 10 - step / 100 for step in range(4 if status == "completed" else 1)]
        yield record(trial, scores, "diverged" if exponent < 1.3 else status, chance.uniform(1, 9), 0.05, **recipe)


def test_five_hundred_trials(tmp_path):
    html = page(tmp_path, list(many(500)))
    assert len(html) < 10**7 and html.count("<tr class=") == 500
    assert not re.search(r'(src|href)="(?!data:)', html) and "<script" not in html


def test_users_text_stays_text(sweep_file, capsys):
    markup = "<script>alert(1)<b>[red]{{ 7 * 7 }}"
    name = "x &amp; [red]" if os.name == "nt" else f"x {markup}"  # where no folder may be named so
    token = {"method": "textual_inversion", "placeholder_token": "=cmd()", "initializer_token": "@toy"}
    sweep = sweep_here(
        sweep_file("sd", name=name, data={"prompt": f"=cmd() {markup}"}, train=token, samples={"count": 1, "steps": 2})
    )
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed((sweep.folder / "report.html").read_text(encoding="utf-8"))
    assert "script" not in tags and name in texts and f"=cmd() {markup}" in texts
    assert (rows(sweep.folder)[0]["placeholder_token"], rows(sweep.folder)[0]["initializer_token"]) == (
        "'=cmd()",
        "'@toy",
    )


def test_only_a_trial_that_held_its_gain_to_the_end_is_drawn_as_stable():
    courses = [([0.9, 0.8], "completed"), ([0.8], "pruned"), ([1.81], "pruned"), ([0.605, 1.27], "completed")]
    assert [outcome(record(1, *each)) for each in courses] == ["stable", "pruned", "no gain", "peaked, then fell"]


def test_it_says_where_a_score_is_from_why_a_trial_stopped_and_how_to_use_the_winner(tmp_path):
    winner = in_the_final(record(1, [0.9, 0.605, 1.27], beta1=0.7), {"drift": 0.5})
    pruned = record(2, [0.95], "pruned", beta1=0.8).model_copy(update={"reason": "It was last."})
    html = page(
        tmp_path,
        [in_the_final(each, {}) for each in (record(0, [0.9]), pruned)] + [winner],
        family="sd",
        final_round=FINAL,
    )
    assert re.search("<td>0.6050</td>.*<td>20</td><td>1.2700</td><td>30</td>", html) and "<br>It was last." in html
    assert "trials/0001/pytorch_lora_weights.safetensors" in html and "diffsweep export toy" in html
    assert "pipe.load_lora_weights(" in html and "Its drift is 0.500" in html


def test_the_finalists_stand_together_at_full_size_and_its_export_line_works_from_its_moved_folder(
    sweep_file, cli, tmp_path, monkeypatch
):
    samples = {
        "prompts": ["sand", "snow", "moss"],
        "count": 6,
        "steps": 1,
        "likeness_model": str(tiny.dino(tmp_path / "dino")),
    }
    search = {"trials": 3, "scheduler": "none"}
    sweep = sweep_here(sweep_file("sd", space={"learning_rate": [0.02, 0.03]}, search=search, samples=samples))
    for path in sweep.samples(decide(sweep).winner.first):
        Image.new("RGB", (1024, 1024)).save(path)
    html = Path(cli("report", "sweep").strip()).read_text(encoding="utf-8")
    first_screen = html.partition('<section id="samples">')[2].partition("</section>")[0]
    assert sorted(re.findall(r"<b>(Base model|Trial \d)", first_screen)) == [
        "Base model",
        "Trial 0",
        "Trial 1",
        "Trial 2",
    ]
    pictures = (io.BytesIO(base64.b64decode(content)) for content in re.findall('webp;base64,([^"]*)', html))
    assert [Image.open(picture).width for picture in pictures].count(1024) == 6
    assert {"final quality", "likeness", "copying", "drift"} <= set(re.findall("<dt>(.*?)</dt>", html))

    monkeypatch.chdir(sweep.folder.rename(tmp_path / "moved and renamed"))
    arguments = commands_in(Path.cwd(), "export")[0]
    assert "Wrote trial" in cli(*arguments)


def test_its_train_and_pick_commands_work_from_its_moved_folder(sweep_file, cli, tmp_path, monkeypatch, no_charts):
    monkeypatch.setattr("search.output.advice._is_improving", lambda _: True)
    space, search = {"learning_rate": [0.02]}, {"scheduler": "none"}
    sweep = sweep_here(sweep_file(space=space, search=search, samples={"count": 0}))
    cli("pick", "sweep", "--trial", 0)
    [clearing] = commands_in(sweep.folder, "pick")
    (tmp_path / "laptop").mkdir()
    monkeypatch.chdir(folder := sweep.folder.rename(tmp_path / "laptop" / "sweep"))
    assert "by your choice" not in cli(*clearing)
    [training_on] = commands_in(folder, "train")
    assert str(tmp_path) not in " ".join(training_on) and "trial 0 completed" in cli(*training_on)
    assert (tmp_path / "laptop" / "sweep-longer" / "best").exists()


def commands_in(folder, name):
    html = re.sub("</?span>", "", (folder / "report.html").read_text(encoding="utf-8"))
    commands = re.findall(f"<(?:code|pre)>diffsweep ({name} .*?)</", html)
    return [pasted(unescape(command)) for command in commands]
