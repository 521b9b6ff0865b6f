"""From a site to rows of main text. Not named `harvest`, which would shadow the function."""
