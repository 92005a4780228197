"""The commands for what comes with stanflow: the toolchain, the library and the course."""
