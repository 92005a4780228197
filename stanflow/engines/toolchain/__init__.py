"""Finding or installing CmdStan, configuring its builds, and keeping what it built."""
