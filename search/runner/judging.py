"""Running the rounds of judging that a verdict asks for, and storing what they find."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from search.runner.interface import Runner
from search.runner.sweep import Sweep
from search.store.files import BASE, TRAINERS_SAMPLES
from search.store.locations import short
from search.verdict.rounds import RoundRequest, as_searched, to_judge_again, with_its_samples
from search.verdict.smallest_rank import smallest_rank
from trainable.data.media import MEDIA_TYPES, file_name
from trainable.errors import SweepError
from trainable.messages import PHOTOS_FOLDER, SUBJECT_FOLDER, Failure, JudgeJob, Judgement
from trainable.phrases import counted


class Rounds:
    """Turns the rounds that the records lack into judging jobs, and their replies into rounds in the records."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.plan, self.results = sweep, sweep.plan, sweep.results
        self.say = sweep.observer.say
        self.failures: dict[int, Failure] = {}  # by trial; the verdict waits for these
        self.base_has_failed = False
        self.a_cut_has_failed = False
        self.has_announced_the_final_round = False

    def has_work(self) -> bool:
        """Whether any weights, or the base model, wait to be judged."""
        return bool(self._unjudged() or self._final_requests() or self._only_to_show() or self._lacks_the_base())

    def pass_over_lost_weights(self) -> None:
        """Notes which weights are too damaged to judge, or gone. An edit of the judge never has one trained again."""
        cant_be_trained = [request for request in self.sweep.verdict.to_judge if request.record.source]
        for request in [*to_judge_again(self.results), *cant_be_trained]:
            if self._has_weights(request):
                continue
            record, is_there = self.results.records[request.record.trial], self.results.store.has_whole_tensors
            left = {
                images: digest for images, digest in record.saved.items() if is_there(record.weights_at(images).file)
            }
            if left:
                self.results.save(record.model_copy(update={"saved": left}))
            else:
                self._go_on_without(record.trial, "its weights weren't kept, or are damaged")

    def judge_again(self, runner: Runner) -> None:
        """Has the present judge see all the kept weights that only an earlier one has."""
        if requests := self._unjudged():
            self.say(f"Judging the saved weights of {counted(len(requests), 'trial')} again.")
            self.run(runner, requests)

    def run_the_final_round(self, runner: Runner) -> None:
        """Draws the base model's samples, and judges whatever the verdict asks for next."""
        if not self.has_announced_the_final_round:
            self.has_announced_the_final_round = True
            self.say(self._announcement())
        if self._lacks_the_base():
            self._judge_the_base(runner)
        self.pass_over_lost_weights()
        self.run(runner, [*self._unjudged(), *(self._final_requests() or self._only_to_show())])
        self.sweep.record_final_judgements()

    def run(self, runner: Runner, requests: list[RoundRequest]) -> None:
        """Runs these rounds, and stores each as soon as it is whole. One that fails gets a second try."""
        failed = [request for request, _ in self._run_once(runner, requests)]
        for request, failure in self._run_once(runner, failed):
            trial = request.record.trial
            if request.rank:  # which no verdict waits for
                self.a_cut_has_failed = True
                self.say(f"Trial {trial} couldn't be judged at rank {request.rank}: {failure.reason}")
                continue
            self.say(f"Trial {trial} couldn't be judged: {failure.reason}")
            if self.results.objective.by_pictures or self.plan.file.search.max_drift:
                self.failures[trial] = failure
            else:  # its pictures would only have been shown
                self._go_on_without(trial, failure.reason.rstrip("."))

    def insist_on_every_judgement(self) -> None:
        """Raises if the verdict waits for a trial that couldn't be judged. Any of those might be the winner."""
        if self.failures:
            trial, failure = min(self.failures.items())
            others = f", nor could {len(self.failures) - 1} more" if len(self.failures) > 1 else ""
            folder = short(self.results.store.path(self.results.records[trial].folder))
            its_file = ", and leave its file out" if self.results.records[trial].source else ""
            raise SweepError(
                f"Trial {trial} couldn't be judged{others}, so there is no winner yet: {failure.reason} "
                f"Run the same command to try again. To go on without that trial, move {folder} away{its_file}."
            )

    def _announcement(self) -> str:
        if not self.results.manifest.loads_its_model:
            return "Choosing by the trainer's own samples."
        if not self.results.objective.by_pictures:
            return "Drawing samples and checking the finalists."
        if len(self.sweep.records) == 1:
            return "Judging it on new seeds."
        return f"Final round: the best{' and the baseline' if self.sweep.verdict.baseline else ''} draw new pictures."

    def _go_on_without(self, trial: int, reason: str) -> None:
        self.results.save(self.results.records[trial].model_copy(update={"not_judged": reason}))

    def _unjudged(self) -> list[RoundRequest]:
        return [request for request in to_judge_again(self.results) if request.record.trial not in self.failures]

    def _final_requests(self) -> list[RoundRequest]:
        """The rounds that the verdict asks for, but for any whose weights there is no time left to train again."""
        requests = [] if self.failures else self.sweep.verdict.to_judge
        return list(filter(self._has_weights, requests)) if self.sweep.clock.is_spent else requests

    def _only_to_show(self) -> list[RoundRequest]:
        """Pictures that change no verdict: of a person's choice, the winner's cuts, and its ties by the loss."""
        final_round, results = self.plan.final_round, self.results
        if final_round is None or not results.is_over or self.sweep.clock.is_spent or self.failures:
            return []
        if of_the_pick := list(filter(self._has_weights, self.sweep.verdict.to_show)):
            return of_the_pick
        if (cut := smallest_rank(results, self.sweep.verdict).lacking) and not self.a_cut_has_failed:
            return list(filter(self._has_weights, [cut]))
        ties = [tie.first for tie in self.sweep.verdict.undecided if not tie.first.final][: final_round.ties]
        lacking = [record for record in ties if not with_its_samples(results, record).final and not record.not_judged]
        requests = [RoundRequest(record, final_round.name, (as_searched(record),), 0) for record in lacking]
        return list(filter(self._has_weights, requests))

    def _has_weights(self, request: RoundRequest) -> bool:
        return all(map(self.results.store.has_whole_tensors, request.files))  # which fetches nothing from a bucket

    def _run_once(self, runner: Runner, requests: list[RoundRequest]) -> Iterator[tuple[RoundRequest, Failure]]:
        """Runs these rounds, stores those that succeed, and yields the others."""
        jobs = [self._jobs(request) for request in requests]
        all_replies = runner.judge([job for of_a_round in jobs for job in of_a_round])
        for request, of_a_round in zip(requests, jobs, strict=True):
            replies = list(islice(all_replies, len(of_a_round)))
            if failures := [reply for reply in replies if isinstance(reply, Failure)]:
                yield request, failures[0]
            else:
                self._store(request, [reply for reply in replies if isinstance(reply, Judgement)])

    def _jobs(self, request: RoundRequest) -> list[JudgeJob]:
        final_round, record = self.plan.final_round, request.record
        assert final_round  # whose judging is also the checkpoints', where pictures decide
        store = self.results.store
        return [
            JudgeJob(
                final_round.judging,
                store.path(record.folder),
                request.samples_of(candidate),
                request.heat,
                store.path(candidate.weights.file),
                record.recipe,
                candidate.weights.is_foreign,
                candidate.strength,
                request.rank,
            )
            for candidate in request.candidates
        ]

    def _store(self, request: RoundRequest, judgements: list[Judgement]) -> None:
        record = self.results.records[request.record.trial]
        for candidate, judgement in zip(request.candidates, judgements, strict=True):
            judgement.images = candidate.weights.images
            self._remove_surplus_pictures(record.folder, judgement)
        rounds = record.rounds | {request.name: [*record.rounds.get(request.name, []), *judgements]}
        self.results.save(record.model_copy(update={"rounds": rounds}))

    def _lacks_the_base(self) -> bool:
        manifest, verdict = self.results.manifest, self.sweep.verdict
        has_anything_beside_it = bool(verdict.winner or verdict.baseline or verdict.vetoes)
        is_wanted = has_anything_beside_it and bool(manifest.sample_prompts)
        return is_wanted and manifest.base_judgement is None and not self.base_has_failed

    def _judge_the_base(self, runner: Runner) -> None:
        assert self.plan.final_round
        for folder in (PHOTOS_FOLDER, SUBJECT_FOLDER):  # of an earlier judge, which may have stored others
            self.results.store.remove(f"{BASE}/{folder}")
        job = JudgeJob(self.plan.final_round.judging, self.results.store.path(BASE))
        if not self.plan.final_round.draws_anew:
            first = next(record for record in self.sweep.records if record.judgements)
            job = replace(job, drawn_elsewhere=self.results.store.path(f"{first.folder}/{TRAINERS_SAMPLES}/0"))
        [reply] = runner.judge([job])
        if isinstance(reply, Failure):
            [reply] = runner.judge([job])
        if isinstance(reply, Failure):
            self.base_has_failed = True
            self.say(f"No samples for the base model: {reply.reason}")
            return
        self._remove_surplus_pictures(BASE, reply)
        self.results.manifest.base_judgement = reply
        self.results.save_manifest()

    def _remove_surplus_pictures(self, folder: str, judgement: Judgement) -> None:
        """Those that are left from when the file asked for more."""
        store, manifest = self.results.store, self.results.manifest
        wanted = {file_name(number, manifest.sample_frames) for number in range(len(manifest.sample_prompts))}
        for name in store.find(f"{folder}/{judgement.samples}/[0-9][0-9].*"):
            if Path(name).suffix in MEDIA_TYPES and Path(name).name not in wanted:
                store.remove(name)
