"""The dashboard's endpoints. Those that read the store are synchronous, so they run in threads."""
