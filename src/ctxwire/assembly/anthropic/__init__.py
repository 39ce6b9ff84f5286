"""Renders a prompt for Anthropic's Messages API."""
