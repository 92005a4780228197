"""What is kept on disk: a fit as one file, and the versions of an output folder."""
