"""The likelihood, individual posteriors, the estimators, and the Fit that they return."""
