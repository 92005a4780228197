"""One file for each command of `stanflow`."""
