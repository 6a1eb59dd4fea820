"""Evaluation on labeled datasets: readers, episodes, metrics, baselines and reports."""
