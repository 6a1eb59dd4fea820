"""Makes this directory a package. Otherwise pytest keeps package-scoped fixtures until the session ends."""
