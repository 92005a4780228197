"""The No-U-Turn sampler, and the pilot run that tunes it."""
