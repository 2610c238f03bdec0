"""Subscription rules: SQL filters, SQL actions and correlation filters."""
