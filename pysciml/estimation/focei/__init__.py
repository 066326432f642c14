"""First-order conditional estimation with interaction, and its Laplace form for censored data."""
