"""Judges the in-trial detector on runs that `benchmarks.curves` recorded with it off: python -m benchmarks.detector"""

from statistics import median

from benchmarks.curves import read
from trainable.training.divergence import Detector


def stopped_at(run):
    """The images seen when a trial would have been stopped, or None."""
    detector, scores = Detector(run["recipe"]["batch_size"]), run["scores"]
    for images, _, relative_loss, grad_norm in run["steps"]:
        if detector.observe(relative_loss, grad_norm):
            return images
        if str(images) in scores and detector.observe_score(scores[str(images)], is_last=images == run["steps"][-1][0]):
            return images
    return None


def main():
    runs = read("fresh")
    print(f"{len(runs)} runs, {sum(run['data'] == 'photos' for run in runs)} of them on photographs")
    final = [(list(run["scores"].values())[-1], run) for run in runs]
    for label, test in (
        ("under 1.0", lambda s: s < 1),
        ("1.0 to 2.0", lambda s: 1 <= s <= 2),
        ("over 2.0", lambda s: not s <= 2),
    ):
        group = [run for score, run in final if test(score)]
        print(f"ending {label}: {len(group)}, of which {sum(stopped_at(run) is not None for run in group)} stopped")
    lost = [run for score, run in final if not score <= 2 and stopped_at(run)]
    onsets = [next(int(images) for images, score in run["scores"].items() if not score <= 2) for run in lost]
    delays = [stopped_at(run) - onset for run, onset in zip(lost, onsets, strict=True)]
    print(f"median stop at {median(map(stopped_at, lost)):g} images")
    print(f"delay from the first validation over 2.0: median {median(delays):+g} images, worst {max(delays):+g}")


if __name__ == "__main__":
    main()
