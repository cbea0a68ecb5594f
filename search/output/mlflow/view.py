"""How the UI shows a sweep: which runs, columns and charts, and the page that sets a browser to those."""

import json
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Template

from search.output.mlflow.contents import deciding_metrics
from search.output.mlflow.experiments import SWEEP_ID
from search.output.mlflow.internals import browser_key_of_the_view
from search.store.results import Results
from search.sweep_file.space import shown
from search.verdict.decision import Verdict

VIEW_TAG = "mlflow.sharedViewState.leaderboard"
_SECTION = "diffsweep"  # the id of our charts' section, with which each of their ids starts
# The assistant's panel would cover the searched keys, and a link back from a run would lead to the GenAI pages.
_BROWSER_SETTINGS = {
    "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,
    "mlflow.assistant.panelOpen_v1": False,
    "mlflow.workflowType_v1": "machine_learning",
}
_VIEW_PAGE = """<script>
const key = {{ key | tojson }}, view = {{ view | tojson }}, stored = JSON.parse(localStorage.getItem(key)) ?? {};
for (const list of ["compareRunSections", "compareRunCharts"]) {
  const theUsersOwn = (stored[list] ?? []).filter(({uuid}) => !uuid?.startsWith({{ section | tojson }}));
  view[list] = [...view[list] ?? [], ...theUsersOwn];
}
localStorage.setItem(key, JSON.stringify({...stored, ...view}));
for (const [name, value] of Object.entries({{ settings | tojson }})) localStorage.setItem(name, JSON.stringify(value));
location.replace({{ address | tojson }});
</script>"""


def saved_view(results: Results, verdict: Verdict | None = None) -> str:
    """What the UI's share button would store: this sweep's trials, best first, with the keys in which they differ."""
    of_the_verdict = deciding_metrics(verdict) if verdict else []
    deciding = of_the_verdict[0] if of_the_verdict else results.objective.measure
    view = {
        "searchFilter": f"tags.{SWEEP_ID} = '{results.manifest.id}' and tags.trial LIKE '%'",
        "orderByKey": "metrics.`place`" if verdict else "metrics.`gain`",
        "orderByAsc": verdict is not None,
        "selectedColumns": [f"metrics.`{deciding}`", *_telling_columns(results, verdict), "tags.`status`"],
    }
    return json.dumps(view | _first_charts(results, deciding))


def view_page(experiment: int, view: dict[str, Any]) -> str:
    """A page that makes a sweep's view the browser's own, and opens it. MLflow forgets a shared one on a reload."""
    facets = {key: shown(view[key]) for key in ("searchFilter", "orderByKey", "orderByAsc")}
    query = urlencode(facets | {"workflowType": "machine_learning"}, quote_via=quote)
    return Template(_VIEW_PAGE).render(
        key=browser_key_of_the_view(experiment),
        view=view,
        section=_SECTION,
        settings=_BROWSER_SETTINGS,
        address=f"/#/experiments/{experiment}/runs?{query}",
    )


def _telling_columns(results: Results, verdict: Verdict | None) -> list[str]:
    """The columns that tell the trials apart. Until there is a verdict, any searched key may yet do that."""
    if results.manifest.ranks_files:
        of_the_weights = ["metrics.`strength`", "params.`lora_rank`"] if results.manifest.loads_its_model else []
        return [*of_the_weights, "params.`file`"]
    keys = results.varied_keys
    if verdict:
        keys = [key for key in keys if len({shown(getattr(each.recipe, key)) for each in results.searched}) > 1]
    return [f"params.`{key}`" for key in keys]


def _first_charts(results: Results, deciding: str) -> dict[str, object]:
    """The section that the chart view opens on. MLflow adds a chart of each other metric below it."""
    line = {"type": "LINE", "xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0, "yAxisKey": "metric"}
    charts: list[dict[str, object]] = [
        line | {"metricKey": f"val_{results.objective.measure}"},
        {"type": "BAR", "metricKey": deciding},
        {"type": "IMAGE", "imageKeys": ["samples"], "step": 0, "showRunParams": False},
    ]
    if results.manifest.ranks_files:  # which have no curves
        del charts[0]
    shared = {"metricSectionId": _SECTION, "deleted": False, "isGenerated": False, "runsCountToCompare": 10}
    return {
        "compareRunSections": [{"uuid": _SECTION, "name": "The sweep", "display": True, "isReordered": True}],
        "compareRunCharts": [shared | chart | {"uuid": f"{_SECTION}-{number}"} for number, chart in enumerate(charts)],
        "isAccordionReordered": True,
    }
