"""Checking a fit."""
