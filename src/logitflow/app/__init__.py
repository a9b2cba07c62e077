"""The store over HTTP: a dashboard and a JSON API. This package does not import Prefect."""
