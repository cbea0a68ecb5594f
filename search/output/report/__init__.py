"""report.html: the analysis, the charts and the page."""
