"""CmdStan, driven by cmdstanpy in a worker process."""
