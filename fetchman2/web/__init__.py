"""Requests, responses, URLs and selectors."""
