"""What a stock scheduler is told of a sweep's past."""

from types import SimpleNamespace

from ray.tune.experiment import Trial
from ray.tune.schedulers import MedianStoppingRule

from search.runner.ray.recorder import RecordingScheduler
from tests.support.records import record, results


def test_a_rule_that_goes_by_seconds_and_would_have_stopped_the_baseline_takes_the_whole_past(tmp_path):
    past = [record(1, [0.5] * 4), record(2, [0.6] * 4), record(3, [0.1], "diverged"), record(0, [0.9] * 4)]
    rule = MedianStoppingRule(metric="score", mode="min", grace_period=1, min_samples_required=2)
    recorder = RecordingScheduler(rule, SimpleNamespace(sweep=SimpleNamespace(results=results(tmp_path, past))))
    controller = SimpleNamespace(get_live_trials=list)
    for each in past:
        trial = Trial("made-up", trial_id=f"{each.trial:04}", stub=True)
        trial.set_status(Trial.TERMINATED)
        recorder.on_trial_add(controller, trial)
    assert recorder.stopped == {"0000"} and "num_stopped=1" in recorder.debug_string()
