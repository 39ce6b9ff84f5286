"""Leads each turn."""
