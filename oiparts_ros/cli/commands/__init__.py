"""The subcommands of `oiparts`."""
