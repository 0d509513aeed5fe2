"""From a command line to typed settings. Hydra stops here."""
