"""The columns of values in every table. Each holds one measurement, which all its rows had alike."""

from dataclasses import dataclass, field

from search.output.wording import of_the_base_model
from search.store.records import Record
from search.store.results import Results
from search.verdict.decision import Verdict
from trainable.phrases import listed


def deciding_values(verdict: Verdict, trial: int) -> dict[str, float | None]:
    """What the verdict measured of a trial beyond the search, by its name in trials.csv and in MLflow."""
    return {"final_quality": verdict.final_quality(trial), "mean_of_seeds": verdict.mean_of_seeds(trial)}


@dataclass(frozen=True)
class ValueColumns:
    """A leaderboard's columns, with the one that decided first. While trials are running, there is no verdict."""

    results: Results
    verdict: Verdict = field(default_factory=Verdict)

    def cells(self, record: Record, images_seen: int = 0) -> dict[str, str]:
        """A trial's cells, by their titles."""
        objective, verdict, cells = self.results.objective, self.verdict, {}
        if verdict.has_repeats:
            cells["mean"] = objective.figure(verdict.mean_of_seeds(record.trial))
        if verdict.course:
            smoothed = objective.figure(verdict.final_quality(record.trial))
            return {"at": str(record.moment), "smoothed": smoothed, "quality": objective.figure(record.value)}
        if verdict.final_pictures:
            final = verdict.final_records.get(record.trial)
            cells["final"] = objective.figure(verdict.final_quality(record.trial))
            if final and final.final and not cells["final"]:
                cells["final"] = "out"
        cells[objective.measure] = objective.figure(record.value)
        if record.source:
            return cells | {"strength": "" if record.value is None else f"{verdict.as_exported(record).strength:g}"}
        has_a_value = record.value is not None
        cells["at"] = f"{record.best_images:,}" if has_a_value else ""
        cells["latest"] = objective.figure(record.values.get(record.evaluations[-1].images)) if has_a_value else ""
        cells["images"] = f"{max(record.images_seen, images_seen):,}"
        return cells

    @property
    def note(self) -> str:
        """What the columns mean."""
        objective, verdict, sentences = self.results.objective, self.verdict, []
        if verdict.course:
            smoothed = "smoothed: the same, evened out with its neighbours', which decides."
            return f"quality: of the trainer's samples. {smoothed} Higher is better."
        mean_decides = verdict.judges_winner is not None and len(verdict.judges_winner.runs) > 1
        if verdict.has_repeats:
            sentences.append(f"mean: over a recipe's seeds{', which decides' if mean_decides else ''}.")
        if verdict.final_pictures:
            decides = "" if mean_decides else ", which decides"
            pictures = "new pictures" if self.results.manifest.loads_its_model else "of the trainer's samples"
            sentences.append(f"final: the quality on {verdict.final_pictures} {pictures}{decides}.")
            if any(self.cells(record)["final"] == "out" for record in verdict.final_records.values()):
                sentences.append("out: it dropped out of that round.")
        if verdict.saving:
            sentences.append(f"The first two can't be told apart, so {verdict.saving}.")
        elif verdict.winner and verdict.winner.is_defending and not verdict.pick and verdict.final_pictures:
            sentences.append("The earlier winner stays first unless another is shown to be better.")
        if self.results.manifest.ranks_files:
            sentences.append("quality: on the few pictures of the first look, at strength 1.")
        else:
            few = ", on a few other pictures" if verdict.final_pictures and self.results.manifest.race else ""
            sentences.append(f"{objective.measure}: its best during training{few}.")
            sentences.append("at: the images that it had seen by then.")
            sentences += [f"latest: its {objective.measure} when it ended.", *self._exceptions()]
        base, better = of_the_base_model(self.results), "higher" if objective.by_pictures else "lower"
        return "\n".join([*sentences, f"The base model has {base}, and {better} is better."])

    def _exceptions(self) -> list[str]:
        """A sentence on the trials whose export isn't their best checkpoint at full strength, if there are any."""
        exceptions = []
        for trial, record in sorted(self.verdict.final_records.items()):
            images = record.weights.images
            checkpoint = f" from {images:,} images" if images != record.best_images else ""
            strength = f" at strength {record.strength:g}" if record.strength != 1 else ""
            if checkpoint or strength:
                exceptions.append(f"trial {trial}'s weights{checkpoint}{strength}")
        return [f"The exports hold {listed(exceptions)}."] if exceptions else []
