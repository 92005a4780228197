"""Stan programs written from what was recognized."""
