"""The files that users keep: run files, thresholds and cached answers, in every released format."""
