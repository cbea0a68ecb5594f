"""Follows docs/results.md through a real `diffsweep ui` in Chromium, and saves a screenshot of each step.

python -m benchmarks.mlflow_ui results/demo SCREENSHOTS      after `make demo`
"""

import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.processes import end, free_port, listening, wait_until


def walk(page, link, screenshots):
    def look(name):
        page.wait_for_timeout(3000)
        page.screenshot(path=screenshots / f"{name}.png")

    def row(index):
        return page.locator(f'.ag-pinned-left-cols-container .ag-row[row-index="{index}"]')

    quality_column = page.locator(".ag-header-cell", has_text="quality").first
    page.goto(link)
    expect(row(0)).to_contain_text("winner")
    expect(page.locator(".ag-header-cell", has_text="learning_rate").first).to_be_in_viewport()
    page.reload()
    expect(quality_column).to_be_in_viewport()
    look("1-leaderboard")

    row(0).get_by_role("link").click()
    expect(page.get_by_text("Completed at")).to_be_visible()
    look("1-winner")
    page.get_by_role("tab", name="Artifacts").click()
    expect(page.get_by_text("recipe.yaml").first).to_be_visible()
    page.locator("nav, [aria-label*='readcrumb']").get_by_role("link", name="Runs").first.click()
    expect(quality_column).to_be_in_viewport()

    for index in range(3):
        row(index).locator("input.ag-checkbox-input").click()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.locator(".parcoords").first).to_be_attached()
    look("2-parallel-coordinates")

    page.goto(link)
    expect(row(0)).to_be_visible()
    page.locator("label:has(input[value='CHART'])").click()
    expect(page.locator(".scatterlayer .trace").nth(2)).to_be_attached()
    look("3-curves")

    card = page.get_by_test_id("experiment-view-compare-runs-card").filter(has_text="samples")
    card.locator("button[data-component-id*='fullscreen'], button[data-component-id*='full_screen']").or_(
        card.get_by_role("button").nth(-2)
    ).first.click()
    expect(page.get_by_role("dialog").locator("img").nth(2)).to_be_visible()
    look("4-pictures")


def main(folder, screenshots):
    port = free_port()
    server = subprocess.Popen(
        [sys.executable, "-u", "-m", "search", "ui", "--results", folder.parent, "--port", str(port)],
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        link = next(line.split()[-1] for line in server.stdout if line.startswith(f"  {folder.name}: "))
        wait_until(lambda: listening(port))
        expect.set_options(timeout=60_000)
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 900})
            try:
                walk(page, link, screenshots)
            finally:
                page.screenshot(path=screenshots / "last.png")
    finally:
        end(server)
    print(f"The screenshots are in {screenshots}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
