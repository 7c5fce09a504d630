"""Anomaly detection by counts in random trees."""
