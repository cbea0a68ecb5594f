"""Which trials get sample pictures and checks, and how many pictures the sweep can afford."""

from search.config.pictures import STRENGTHS, allowance, passes_a_picture, sample_prompts
from search.config.plan import Plan
from search.store.files import BASE
from search.store.records import Record, Results
from search.strategy.verdict import FINALISTS, Verdict
from trainable.messages import UNFINISHED, Inspect

_MOST_BY_DEFAULT = 4
_SHARE_OF_SWEEP = 0.1
_FORWARDS_A_TRAINED_IMAGE = 2  # at least: its backward pass costs more than one
_DRIFT_PICTURES = 4


def missing_inspections(plan: Plan, results: Results, verdict: Verdict) -> list[tuple[Record | None, Inspect]]:
    """A job for each of the base model, the baseline and the finalists that has had none."""
    manifest, settings, max_drift = results.manifest, plan.file.samples, plan.file.search.max_drift
    if not verdict.winner and not verdict.vetoes and not (verdict.baseline and manifest.out_of_time):
        return []
    prompts = tuple(plan.judging.prompts if plan.judging else manifest.sample_prompts or _prompts(plan, results))
    if not prompts and not max_drift:
        return []

    strengths = _strengths(plan, results)

    def job(record: Record | None) -> tuple[Record | None, Inspect]:
        folder = results.store.path(record.folder if record else BASE)
        likeness_model = settings.likeness_model if settings.likeness else None
        recipe, quality = (record.recipe, record.quality) if record else (None, None)
        return record, Inspect(
            recipe, folder, prompts, settings.sampling, likeness_model, quality, strengths, max_drift
        )

    shown = {each.trial: each.first for each in [*verdict.finalists, verdict.baseline] if each}
    jobs = [job(record) for record in shown.values() if record.inspection is None]
    return [*jobs, job(None)] if prompts and manifest.base_inspection is None else jobs


def _strengths(plan: Plan, results: Results) -> tuple[float, ...]:
    """As many as all the finalists can try in what the checkpoints have left of the pictures' share."""
    if not plan.judging or not plan.file.train.method_spec.strength_marker:
        return ()
    records, passes = results.records.values(), passes_a_picture(plan.judging, plan.model.family)
    looks = allowance(sum(record.images_seen for record in records)) / (len(plan.judging.prompts) * passes)
    spent = sum(len(record.evaluations) for record in records) + 2  # with the base model's, and one for the drift
    return STRENGTHS[: max(0, int((looks - spent) / min(FINALISTS + 1, len(records))))]


def _prompts(plan: Plan, results: Results) -> tuple[str, ...]:
    images = sum(record.images_seen for record in results.records.values())
    return sample_prompts(plan.file, plan.dataset, sample_count(plan, images, len(results.records)))


def sample_count(plan: Plan, images: float, trials: int) -> int:
    """For each finalist of a sweep that is judged by loss, and has trained so much."""
    settings, adapters = plan.file.samples, min(FINALISTS + 1, trials)
    if settings.count is not None:
        return settings.count
    spare = _SHARE_OF_SWEEP * _FORWARDS_A_TRAINED_IMAGE * images - drift_passes(plan, adapters)
    affordable = int(spare // (settings.steps * plan.model.family.sampling_passes * (adapters + 1)))
    return len(settings.prompts) or max(min(_MOST_BY_DEFAULT, affordable), int(settings.likeness))


def drift_passes(plan: Plan, adapters: int) -> int:
    picture = plan.file.samples.steps * plan.model.family.sampling_passes
    return _DRIFT_PICTURES * (picture + 2 * adapters * plan.budget.noise_levels)


def spare_weights(results: Results, verdict: Verdict) -> list[Record]:
    """The ended trials whose weights may go."""
    search = results.search
    if not results.records or (search.keep_weights is None and results.manifest.keeps_all_weights):
        return []
    if (others := search.losers_kept(next(iter(results.records.values())).recipe.method_spec)) is None:
        return []
    needed = {0, *(each.trial for each in [*verdict.finalists, *verdict.ties, *verdict.ranking[: search.confirm]])}
    return [each for each in results.by_standing if each.status not in UNFINISHED and each.trial not in needed][others:]
