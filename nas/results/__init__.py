"""Views of a run: verdicts, summaries, plots and the report. They never train."""
