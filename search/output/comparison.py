"""`compare`: the winners of several sweeps, what differs between them, and whether their values can be compared."""

from dataclasses import dataclass
from itertools import combinations, compress, cycle, islice

import numpy as np

from search.output.ending import still_to_come
from search.output.pick_findings import whose_choice
from search.output.wording import named
from search.store.changes import flat_settings
from search.store.results import Results
from search.sweep_file.schema import Header
from search.sweep_file.space import shown
from search.verdict.contender import Contender
from search.verdict.decision import Verdict
from trainable.phrases import counted

_SAME_LOSS = 0.02  # another card or precision moves a loss by less, and another image or noise by far more
# The keys of `samples` that change a picture.
_DRAWING_KEYS = (
    "prompts",
    "model",
    "steps",
    "guidance_scale",
    "low_noise_guidance_scale",
    "flow_shift",
    "negative_prompt",
)
_JUDGING_KEYS = ("data.path", "data.prompt", "data.resolution", "data.frames", "search.objective", "search.seed")


@dataclass(frozen=True)
class Comparison:
    """Several sweeps' winners, side by side."""

    sweeps: list[tuple[Results, Verdict]]

    @property
    def names(self) -> list[str]:
        """The sweeps' names."""
        return [results.manifest.name for results, _ in self.sweeps]

    @property
    def rows(self) -> dict[str, list[str]]:
        """Each winner, and then whatever isn't the same in all: their recipes, and the sweeps' settings."""
        outcomes, settings = ([make(*sweep) for sweep in self.sweeps] for make in (_outcome, _settings))
        rows = {key: cells for key, cells in _side_by_side(outcomes).items() if any(cells)}
        trains = [not results.manifest.ranks_files for results, _ in self.sweeps]
        for key, cells in _side_by_side(settings).items():
            is_searched_by_some = key.startswith("space.") and "" in compress(cells, trains)
            if len(set(cells) - {""}) > 1 or is_searched_by_some:
                rows[key] = cells
        return rows

    @property
    def conclusions(self) -> list[str]:
        """A line for each pair of sweeps: which winner is better, or why that can't be said."""
        decided = [(results, verdict.winner) for results, verdict in self.sweeps if verdict.winner]
        undecided = [
            f"{results.manifest.name} has no winner." for results, verdict in self.sweeps if not verdict.winner
        ]
        return [_conclusion(*one, *other) for one, other in combinations(decided, 2)] + undecided


def _side_by_side(columns: list[dict[str, str]]) -> dict[str, list[str]]:
    return {key: [column.get(key, "") for column in columns] for keys in columns for key in keys}


def _outcome(results: Results, verdict: Verdict) -> dict[str, str]:
    if (winner := verdict.winner) is None:
        return {"winner": "none"}
    cases = counted(winner.cases, "picture" if results.objective.by_pictures else "image")
    measure = "final quality" if results.objective.by_pictures and winner.first.final else results.objective.measure
    so_far = ", so far" if still_to_come(results, verdict) else ""
    outcome = {
        "winner": f"{named(results, winner.first)} {whose_choice(verdict)}".rstrip() + so_far,
        "value": f"{measure} {results.objective.figure(winner.value)}",
        "rests on": f"{cases}, {counted(len(winner.runs), 'seed')}",
        "trained on": "" if winner.first.source else f"{winner.first.weights.images:,} images",
    }
    drift = winner.first.final.drift if winner.first.final else None
    return outcome | ({} if drift is None else {"drift": f"{drift:.3f}"})


def _settings(results: Results, verdict: Verdict) -> dict[str, str]:
    """What a sweep was run with. The `train` keys are its winner's, and a ranking has only what judges its files."""
    manifest = results.manifest
    recipe = verdict.winner.first.settings if verdict.winner else {}
    settings = flat_settings(manifest)
    if manifest.ranks_files:
        others = {key: value for key, value in settings.items() if key.startswith("samples.") or key in _JUDGING_KEYS}
    else:
        others = {key: value for key, value in settings.items() if not key.startswith(("train.", "resources."))}
    header = {
        key: manifest.settings[key] for key in Header.model_fields if key not in ("name", "model", "imported_from")
    }
    cells = {key: shown(value) for key, value in (recipe | {"model": manifest.model_name} | header | others).items()}
    return cells | {"samples.prompts": "\n".join(settings["samples.prompts"]) or "the captions"}


def _conclusion(one: Results, winner: Contender, other: Results, rival: Contender) -> str:
    pair = f"{one.manifest.name} and {other.manifest.name}"
    if reason := _why_incomparable(one, winner, other, rival):
        return f"The values of {pair} can't be compared: {reason}. Go by their samples."
    if not winner.has_enough_cases or not rival.has_enough_cases:
        return f"{pair} were judged alike, but on too little to call either clearly better."
    if winner.is_undecided_against(rival):
        return f"{pair} were judged alike, and it is undecided which winner is better."
    better = one if winner.clearly_beats(rival) else other
    return f"{pair} were judged alike, and the winner of {better.manifest.name} is clearly better."


def _why_incomparable(one: Results, winner: Contender, other: Results, rival: Contender) -> str:
    own, theirs = flat_settings(one.manifest), flat_settings(other.manifest)
    if own["search.objective"] != theirs["search.objective"]:
        return f"one was judged by {own['search.objective']}, and the other by {theirs['search.objective']}"
    if not (one.manifest.loads_its_model and other.manifest.loads_its_model):
        return "another trainer drew the pictures, in its own way"
    if one.manifest.model_fingerprint != other.manifest.model_fingerprint:
        return "each is relative to another base model"
    if not one.objective.by_pictures:
        # The base model's losses are equal only on the same images, captions and noise, whatever the settings say.
        base, others_base = (np.array(contender.first.base_losses) for contender in (winner, rival))
        same = (
            winner.cases == rival.cases
            and base.shape == others_base.shape
            and np.allclose(base, others_base, rtol=_SAME_LOSS, atol=0)
        )
        return "" if same else "they were scored on other images, or with other captions, noise or starting weights"
    if changed := [key for key in _DRAWING_KEYS if own[f"samples.{key}"] != theirs[f"samples.{key}"]]:
        return f"their pictures were drawn with other samples.{changed[0]}"
    if one.manifest.judge_fingerprints.get("objective") != other.manifest.judge_fingerprints.get("objective"):
        return f"their records don't show the same code for {own['search.objective']}"
    if one.manifest.judge_fingerprints != other.manifest.judge_fingerprints:
        return "their pictures were judged by other models, or by other releases"
    if one.manifest.data_fingerprint != other.manifest.data_fingerprint:
        return "their pictures were measured against other photos"
    if one.assumptions.likeness_of != other.assumptions.likeness_of:
        return "their likeness is of other things"
    if own["search.seed"] != theirs["search.seed"]:
        return "they have another search.seed"
    if not _have_their_prompts_in_step(one.manifest.sample_prompts, other.manifest.sample_prompts):
        return "they drew each prompt another number of times. To compare them, give both one samples.count"
    return ""


def _have_their_prompts_in_step(one: list[str], other: list[str]) -> bool:
    """Whether picture n has the same prompt in both, over any number of heats, so that they can be paired."""
    pictures = len(one) * len(other)
    return list(islice(cycle(one), pictures)) == list(islice(cycle(other), pictures))
