"""report.html: its pages and charts."""
