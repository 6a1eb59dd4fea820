"""Taught objects, their views, and their store on disk. Never imports torch."""
