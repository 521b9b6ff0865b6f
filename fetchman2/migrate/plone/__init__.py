"""Uploading to Plone 6 over plone.restapi."""
