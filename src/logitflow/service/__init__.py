"""Prefect as the commands use it: its settings, a managed server, and `serve`."""
